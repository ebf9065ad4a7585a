// The real npm clients, driven from pytest: one JSON command a line in, one JSON answer a line out.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";
import { createOpenAI } from "@ai-sdk/openai";
import * as ai7 from "ai";
import * as ai6 from "ai-6";

// The clients warn of what they had to drop or repair, and the tests allow none of that.
let warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {};
globalThis.AI_SDK_LOG_WARNINGS = (given) => warnings.push(JSON.stringify(given.warnings));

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
  constructor({ url, headers, version }) {
    const {
      AbstractChat,
      DefaultChatTransport,
      lastAssistantMessageIsCompleteWithApprovalResponses: approvalsAreIn,
      lastAssistantMessageIsCompleteWithToolCalls: resultsAreIn,
      safeValidateUIMessages,
    } = version === 6 ? ai6 : ai7;
    this.validate = safeValidateUIMessages;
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
    // An application checks the messages in this way when it loads them from its own store.
    const checked = await this.validate({ messages });
    if (messages.length && !error && !checked.success) warnings.push(checked.error.message);
    return { messages, error: error?.message ?? null, asked: this.asked };
  }
}

// `@ai-sdk/openai`, to which the agent is a model. It approves whatever it is asked to.
async function provider({ url, api, stream, questions }) {
  const openai = createOpenAI({ baseURL: url, apiKey: "none" });
  const model = api === "chat" ? openai.chat("shop") : openai("shop");
  const inputSchema = ai7.jsonSchema({ type: "object" });
  const tools = {
    ask: { inputSchema, execute: ({ question }) => `Answer to ${question}` },
    clock: { inputSchema, execute: () => "Noon" },
  };
  const [messages, answers] = [[], []];

  async function send(message) {
    messages.push(message);
    const request = { model, messages, tools, stopWhen: ai7.stepCountIs(5) };
    const onError = ({ error }) => warnings.push(String(error));
    const result = stream ? ai7.streamText({ ...request, onError }) : await ai7.generateText(request);
    messages.push(...(await result.responseMessages));
    const content = (await result.content)
      .filter(({ type }) => type === "tool-approval-request")
      .map(({ approvalId }) => ({
        type: "tool-approval-response",
        approvalId,
        approved: true,
        providerExecuted: true,
      }));
    return content.length ? send({ role: "tool", content }) : result.text;
  }

  try {
    for (const content of questions) answers.push(await send({ role: "user", content }));
  } catch (error) {
    warnings.push(error.stack);
  }
  return { answers };
}

let client;
for await (const line of createInterface({ input: process.stdin })) {
  const { command, ...given } = JSON.parse(line);
  const kind = { AgUi, AiSdk }[command];
  let answer;
  if (kind) client = new kind(given);
  else answer = await (command === "provider" ? provider(given) : client[command](given));
  console.log(JSON.stringify({ ...answer, warnings }));
  warnings = [];
}
