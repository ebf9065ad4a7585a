// The real npm clients, driven from pytest: one JSON command a line in, one JSON answer a line out.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";
import {
  AbstractChat,
  DefaultChatTransport,
  lastAssistantMessageIsCompleteWithApprovalResponses as approvalsAreIn,
  lastAssistantMessageIsCompleteWithToolCalls as resultsAreIn,
} from "ai";

// The clients warn of what they had to drop or repair, and the tests allow none of that.
let warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {};

class AgUi {
  constructor({ url, headers }) {
    this.agent = new HttpAgent({ url, headers, threadId: "s" });
  }

  async run({ add = [], ...parameters }) {
    const events = [];
    let error = null;
    this.agent.addMessages(add.map((message) => ({ id: crypto.randomUUID(), ...message })));
    await this.agent
      .runAgent(parameters, { onEvent: ({ event }) => void events.push(event) })
      .catch((thrown) => (error = thrown.message));
    return { events, error, messages: this.agent.messages };
  }
}

// What each framework's `useChat` wraps around AbstractChat, without the rendering.
class ChatState {
  status = "ready";
  messages = [];
  snapshot = (thing) => structuredClone(thing);
  pushMessage = (message) => (this.messages = [...this.messages, message]);
  popMessage = () => (this.messages = this.messages.slice(0, -1));
  replaceMessage = (index, message) => (this.messages = this.messages.with(index, message));
}

class AiSdk {
  constructor({ url, headers }) {
    this.asked = [];
    this.chat = new (class extends AbstractChat {})({
      id: "s",
      state: new ChatState(),
      transport: new DefaultChatTransport({ api: url, headers }),
      sendAutomaticallyWhen: (chat) => !this.manual && (approvalsAreIn(chat) || resultsAreIn(chat)),
      onToolCall: ({ toolCall }) => void this.asked.push(toolCall),
      onFinish: ({ finishReason }) => this.finished?.(finishReason),
    });
  }

  async call({ method, argument, options }) {
    this.manual = options.manual;
    const finished = new Promise((resolve) => (this.finished = resolve));
    await this.chat[method](argument, options);
    // These two return at once, and the chat then sends the request by itself.
    if (method.startsWith("addTool") && !this.manual) await finished;
    const { messages, error } = this.chat;
    return { messages, error: error?.message ?? null, asked: this.asked };
  }
}

let client;
for await (const line of createInterface({ input: process.stdin })) {
  const { command, ...given } = JSON.parse(line);
  const kind = { AgUi, AiSdk }[command];
  const answer = kind ? void (client = new kind(given)) : await client[command](given);
  console.log(JSON.stringify({ ...answer, warnings }));
  warnings = [];
}
