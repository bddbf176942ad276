// Names come from model files, so they only ever enter the page as text.

const REFRESH_MS = 1000;
const VALUES_SHOWN = 12;
const MOST_RANDOM_VALUES = 2_000_000;

const byId = (id) => document.getElementById(id);
const fromTemplate = (id) => byId(id).content.firstElementChild.cloneNode(true);
const describe = (tensor) => `${tensor.name}  ${tensor.datatype} [${tensor.shape.join(", ")}]`;
const milliseconds = (ms) => (ms === null ? "–" : `${ms.toFixed(ms < 100 ? 1 : 0)} ms`);

let token = "";
let cards = new Map();

async function call(path, body) {
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body });
  const text = await response.text();
  if (response.ok) return parse(text);
  const message = text.startsWith("{") ? JSON.parse(text).error : text;
  throw Object.assign(new Error(message), { status: response.status });
}

// Outputs may hold NaN and Infinity, which JSON.parse refuses. They become strings.
function parse(text) {
  const tokens = /"(?:[^"\\]|\\.)*"|(NaN|-?Infinity)/g;
  return JSON.parse(text.replace(tokens, (all, word) => (word ? `"${word}"` : all)));
}

function show(element, text, isBad = false) {
  if (element.textContent !== text) element.textContent = text;
  element.classList.toggle("bad", isBad);
}

function randomValues(datatype, shape) {
  const length = shape.reduce((a, b) => a * b, 1);
  if (!(length >= 0 && length <= MOST_RANDOM_VALUES)) {
    throw new Error(`the page makes up to ${MOST_RANDOM_VALUES} random values`);
  }
  const draw = () => {
    if (datatype === "BYTES") return "a";
    if (datatype === "BOOL") return Math.random() < 0.5;
    return datatype.startsWith("FP") ? +Math.random().toFixed(3) : Math.round(Math.random());
  };
  return Array.from({ length }, draw);
}

// What was typed is sent as it stands, since a JavaScript number would round a 64-bit id.
function inputFrom(tensor, field) {
  const shapeText = field.querySelector("input").value;
  if (!/^[\d\s,[\]]*$/.test(shapeText)) throw new Error("write a shape as [1, 3, 224, 224]");
  const shape = (shapeText.match(/\d+/g) ?? []).map(Number);
  const typed = field.querySelector("textarea").value.trim();
  let data = typed.startsWith("[") ? typed : `[${typed}]`;
  if (!typed) data = JSON.stringify(randomValues(tensor.datatype, shape));
  const head = JSON.stringify({ name: tensor.name, datatype: tensor.datatype, shape });
  return `${head.slice(0, -1)},"data":${data}}`;
}

function summarize(output) {
  const { data } = output;
  const lines = [describe(output), data.slice(0, VALUES_SHOWN).join(", ")];
  if (data.length > VALUES_SHOWN) {
    lines[1] += ", …";
    if (typeof data[0] === "number") {
      const top = data.reduce((best, value, index) => (value > data[best] ? index : best), 0);
      lines.push(`largest: ${data[top]}, at ${top}`);
    }
  }
  return lines.join("\n  ");
}

async function tryRequest(model, form, fields) {
  const [button, result] = [form.querySelector("button"), form.querySelector("output")];
  const path = `v2/models/${encodeURIComponent(model.name)}/versions/${model.version}/infer`;
  button.disabled = true;
  try {
    const inputs = model.inputs.map((tensor, index) => inputFrom(tensor, fields[index]));
    const started = performance.now();
    const reply = await call(path, `{"inputs":[${inputs}]}`);
    const took = `Answered in ${milliseconds(performance.now() - started)}`;
    show(result, [took, ...reply.outputs.map(summarize)].join("\n"));
  } catch (error) {
    show(result, `Error: ${error.message}`, true);
  } finally {
    button.disabled = false;
  }
}

function makeCard(model) {
  const card = fromTemplate("model");
  const fields = model.inputs.map((tensor, index) => {
    const field = fromTemplate("field");
    const { shape, data } = model.example[index];
    field.querySelector("legend").textContent = `${tensor.name}  ${tensor.datatype}`;
    field.querySelector("input").value = `[${shape.join(", ")}]`;
    field.querySelector("textarea").value = (data ?? []).map((v) => JSON.stringify(v)).join(", ");
    return field;
  });
  card.querySelector(".fields").append(...fields);
  card.querySelector("form").addEventListener("submit", (event) => {
    event.preventDefault();
    tryRequest(model, event.target, fields);
  });
  return card;
}

function update(card, model) {
  const texts = {
    name: model.name,
    version: `version ${model.version} · ${model.platform}`,
    inputs: model.inputs.map(describe).join("\n"),
    outputs: model.outputs.map(describe).join("\n"),
    placement: model.placement,
    batching: model.max_batch_size
      ? `up to ${model.max_batch_size} rows`
      : `off: ${model.not_batched_because}`,
    p50: milliseconds(model.p50_ms),
    p99: milliseconds(model.p99_ms),
    succeeded: model.succeeded.toLocaleString(),
    failed: model.failed.toLocaleString(),
    queued: String(model.queued),
    rows: model.rows_per_run?.toFixed(1) ?? "–",
  };
  for (const [name, text] of Object.entries(texts)) show(card.querySelector(`.${name}`), text);
}

// A card stays in place while its model does, so that a half-typed request survives.
function render({ models, problems }) {
  const current = new Map();
  for (const model of models) {
    const key = JSON.stringify([model.name, model.version, model.inputs]);
    current.set(key, cards.get(key) ?? byId("models").appendChild(makeCard(model)));
    update(current.get(key), model);
  }
  for (const [key, card] of cards) if (!current.has(key)) card.remove();
  cards = current;
  const lines = problems.map(({ name, reason }) => `${name}: ${reason}`);
  if (lines.join("") !== byId("problems").textContent) {
    const item = (textContent) => Object.assign(document.createElement("li"), { textContent });
    byId("problems").replaceChildren(...lines.map(item));
  }
}

async function refresh() {
  try {
    const status = await call("status");
    render(status);
    byId("sign-in").hidden = true;
    show(byId("state"), `${status.version} · ${status.ready ? "ready" : "not ready"}`);
  } catch (error) {
    const needsToken = error.status === 401;
    byId("sign-in").hidden = !needsToken;
    const refusal = token ? "The token is wrong" : "This server needs a token";
    show(byId("state"), needsToken ? refusal : "The server does not answer", true);
  }
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  token = event.target.elements.token.value.trim().replace(/[^!-~]/g, "?");
  refresh();
});

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
