// New sessions: an empty one, a fork, or a fork in which a message is put differently.

import { at, get, post, randomId, request } from "./api.js";
import { outboxOf } from "./outbox.js";

/** The first of these ids in which the caller may send, or null. */
export async function allowedAddress(agent, tenant, ids) {
  for (const id of ids) {
    const address = { agent: agent.name, id, tenant };
    const rights = await get(at(address, "rights")).catch((error) => (error.status === 403 ? null : Promise.reject(error)));
    if (rights?.actions.includes("send")) return { ...address, tenant: rights.tenant };
  }
  return null;
}

/** A hook that keeps tenants apart by itself gives each the ids that begin with its name. */
export function newIds(agent) {
  const id = `chat-${randomId(4)}`;
  const { tenant } = agent.metadata;
  return typeof tenant === "string" ? [`${tenant}/${id}`, id] : [id];
}

/** The source's id leads, so that a rule of access which looks at a prefix covers the fork. */
export function forkId(source, word) {
  return `${[...source.id].slice(0, 400).join("")}-${word}-${randomId(3)}`;
}

/** The same `id` gives the same fork, so it is safe to repeat. */
export function fork(source, id, before) {
  return post(at(source, "fork"), { id, before });
}

/** Gives the fork. The message keeps its images and documents. */
export async function edit(feed, id, turn, text) {
  async function image({ blob, url }) {
    const data = blob && (await feed.images.fetch(blob));
    return data ? new File([data], "Image", { type: data.type }) : { name: "Image", size: 0, url };
  }
  const document = async ({ name }) => new File([await (await request(at(feed.address, "files", name))).blob()], name);
  const attached = await Promise.all([...turn.images.map(image), ...turn.documents.map(document)]);
  const copy = await fork(feed.address, id, turn.id);
  outboxOf(copy).add(text, attached);
  return copy;
}
