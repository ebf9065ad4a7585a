// What this tab keeps through a reload: the key, drafts, notes and unsent messages.

// Two applications can share an origin under different prefixes.
const PREFIX = `rayagent ${new URL("../../", import.meta.url).pathname} `;

const values = new Map();

export const kept = {
  get(name) {
    if (!values.has(name)) values.set(name, JSON.parse(sessionStorage.getItem(PREFIX + name)));
    return values.get(name);
  },

  set(name, value) {
    values.set(name, value);
    sessionStorage.removeItem(PREFIX + name);
    try {
      if (value?.length) sessionStorage.setItem(PREFIX + name, JSON.stringify(value));
    } catch {
      // It is over the browser's quota, and so lasts only until a reload.
    }
  },

  forgetAll() {
    values.clear();
    for (const name of Object.keys(sessionStorage)) if (name.startsWith(PREFIX)) sessionStorage.removeItem(name);
  },
};
