// Messages go to the service. Everything else comes from wavegraph's API, in one stream for the whole conversation.

const STATUS = { running: "Working…", paused: "Waiting for you.", done: "", cancelled: "Stopped." };
const [composer, problem] = [document.querySelector("#composer"), document.querySelector("#problem")];
const turns = new Map();
let session, lastEventId;

/** One message and its answer, which is one run. */
class Turn {
  element = copyOf("#turn");
  pieces = [];

  constructor(id) {
    this.id = id;
    this.part("status").textContent = "Waiting for its turn.";
    this.part("stop").onclick = () => ask("cancel", { run_id: id }).catch(complain);
    document.querySelector("#turns").append(this.element);
  }

  part = (name) => this.element.querySelector(`.${name}`);

  take(event) {
    if (event.type === "graph_start") this.setStatus("running");
    if (event.type === "graph_end") this.setStatus(event.status);
    if (event.type === "node_interrupt") this.offer(event.interrupt);
    if (event.type === "node_stream") this.pieces.push(event);
    // The node has started again, perhaps because its worker died, and the half answer that it had sent is void.
    if (event.type === "node_start") {
      this.pieces = this.pieces.filter(({ node, seq }) => node !== event.node || seq < event.void_from);
    }
    const sent = (type) => this.pieces.map(({ data }) => data).filter((data) => data.type === type);
    for (const { text, file } of sent("prompt")) this.setPrompt(text, file);
    this.part("tools").textContent = sent("tool_call").map(({ tool }) => tool).join(" → ");
    this.part("reply").textContent = sent("text").map(({ text }) => text).join("");
  }

  setPrompt(text, file) {
    this.part("prompt").textContent = text;
    this.part("file").textContent = file ? `Attached: ${file}` : "";
  }

  setStatus(status) {
    this.element.dataset.status = status;
    this.part("status").textContent = STATUS[status] ?? "That went wrong. Please ask again.";
    this.part("stop").hidden = status !== "running" && status !== "paused";
    if (status !== "paused") this.part("approvals").replaceChildren();
  }

  offer({ id, fingerprint, metadata }) {
    const form = copyOf("#approval");
    for (const name of ["title", "text"]) form.elements[name].value = metadata.args[name];
    form.onsubmit = (event) => {
      event.preventDefault();
      const value = event.submitter.value === "approve" && { args: Object.fromEntries(new FormData(form)) };
      ask("answer", { run_id: this.id, question: id, fingerprint, value }).then(() => form.remove(), complain);
    };
    this.part("approvals").append(form);
  }
}

function turnOf(id) {
  if (!turns.has(id)) turns.set(id, new Turn(id));
  return turns.get(id);
}

async function connect() {
  session = await request("conversation");
  // These have ended. The series remembers them for longer than it keeps their runs and events.
  const ended = new Set(session.turns.map(({ id }) => id));
  for (const { id, text, file, reply } of session.turns) {
    const turn = turnOf(id);
    turn.setPrompt(text, file);
    turn.part("reply").textContent = reply;
    turn.setStatus("done");
  }
  const start = lastEventId ? { after: lastEventId } : session.from_run && { from_run: session.from_run };
  const query = new URLSearchParams({ token: session.token, ...start });
  const source = new EventSource(`${session.api}/v1/stream?${query}`);
  source.onmessage = (message) => {
    const event = JSON.parse(message.data);
    const isAtBottom = scrollY + innerHeight >= document.body.scrollHeight - 40;
    lastEventId = message.lastEventId;
    if (!ended.has(event.run_id)) turnOf(event.run_id).take(event);
    if (isAtBottom) scrollTo(0, document.body.scrollHeight);
  };
  // An EventSource mends a broken connection itself. It gives up when it is refused, as it is once the token expires.
  source.onerror = () => source.readyState === EventSource.CLOSED && connectSoon();
  composer.querySelector("button").disabled = false;
}

const connectSoon = () => setTimeout(() => connect().catch(connectSoon), 1000);

// A draft has one id and one upload until it is edited, so sending it again after an error cannot get a second answer.
let draft = { id: crypto.randomUUID() };
composer.oninput = () => (draft = { id: crypto.randomUUID() });
composer.onsubmit = async (event) => {
  event.preventDefault();
  const [message, [file]] = [Object.assign(draft, { text: composer.elements.text.value }), composer.elements.file.files];
  try {
    if (file && !message.file) {
      const blob = await request(`files?${new URLSearchParams({ name: file.name })}`, file);
      message.file ??= blob; // After a double click, the first upload stands.
    }
    const { id } = await request("messages", message);
    turnOf(id).setPrompt(message.text, file?.name);
    if (draft === message) composer.reset();
    scrollTo(0, document.body.scrollHeight);
  } catch (error) {
    complain(error);
  }
};

/** Makes a request of the run, with the stream token. */
const ask = (verb, body) => request(`${session.api}/v1/stream/${verb}`, body, { Authorization: `Bearer ${session.token}` });

async function request(url, body, headers) {
  const json = { headers: { "Content-Type": "application/json", ...headers }, body: JSON.stringify(body) };
  const response = await fetch(url, body && { method: "POST", ...(body instanceof File ? { body } : json) });
  const reply = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(typeof reply?.detail === "string" ? reply.detail : response.statusText);
  problem.textContent = "";
  return reply;
}

const complain = (error) => (problem.textContent = `That did not work: ${error.message}`);

const copyOf = (template) => document.querySelector(template).content.firstElementChild.cloneNode(true);

connect().catch(connectSoon);
const { text } = await request("digest");
if (text) document.querySelector("#digest").textContent = `The latest digest: ${text}`;
