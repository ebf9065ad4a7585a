// Keeps a reader's place in a list that grows at both ends, also through a look at another tab.

const NEAR_THE_END = 48;

export class Scrolling {
  atEnd = true;
  #top = 0;
  #fromEnd = null;
  #element;

  /** Call before something is added at the start. */
  holdPlace() {
    this.#fromEnd = this.#element.scrollHeight - this.#element.scrollTop;
  }

  props = {
    onscroll: ({ target }) => {
      this.#top = target.scrollTop;
      this.atEnd = target.scrollHeight - target.scrollTop - target.clientHeight < NEAR_THE_END;
    },
    // Whoever opens something wants to read it from its top.
    onclick: ({ target }) => {
      if (target.closest("summary")) this.atEnd = false;
    },
    after: (element) => {
      const size = `${element.scrollHeight} ${element.clientHeight}`;
      if (this.#fromEnd !== null) element.scrollTop = element.scrollHeight - this.#fromEnd;
      // Only when it has grown, or a reader who starts to scroll up would be pulled back.
      else if (this.atEnd && element.dataset.size !== size) element.scrollTop = element.scrollHeight;
      else if (element !== this.#element) element.scrollTop = this.#top;
      element.dataset.size = size;
      [this.#element, this.#fromEnd] = [element, null];
    },
  };
}
