// Keeps the controls, the address and the answer in step. All text from the server is set as text, never as HTML.

const COMPUTING = "Computing…";
const COMPILING = "Compiling. This happens only the first time, and can take a minute or two…";
const LOST = "The server does not answer. Start flowlab explore again with the same --port, or open its new address.";

const form = document.querySelector("form");
const element = (id) => document.getElementById(id);
const create = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
const tab = crypto.randomUUID();

const defaults = JSON.parse(form.dataset.defaults);
// What the controls hold. For a text in the address that one cannot hold, `refused` has that text.
let texts = JSON.parse(form.dataset.texts);
let refused = JSON.parse(form.dataset.refused);
let latest = new AbortController();
let views = [];

function fillControls() {
  for (const [name, text] of Object.entries(texts)) {
    const control = form.elements[name];
    if (control.type == "checkbox") control.checked = text == "yes";
    else control.value = control.type == "range" ? text : (refused[name] ?? text);
  }
  labelSliders();
}

function labelSliders() {
  for (const output of form.querySelectorAll("output")) {
    const { name, value } = element(output.htmlFor.value);
    output.value = refused[name] ?? value;
  }
}

function choose(changes) {
  texts = { ...texts, ...changes };
  refused = {};
  history.pushState(null, "", `?${new URLSearchParams(texts)}`);
  fillControls();
  update();
}

async function* messages(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let part = await reader.read(); !part.done; part = await reader.read()) {
    const lines = (unfinished + part.value).split("\n");
    unfinished = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

async function request(signal) {
  try {
    const response = await fetch(`?${location.search.slice(1)}`, { method: "POST", headers: { "X-Tab": tab }, signal });
    for await (const message of messages(response)) {
      if (signal.aborted || !("compiling" in message)) return message;
      setStatus(message.compiling ? COMPILING : COMPUTING);
    }
  } catch {
    // A refused connection and one that breaks off mean the same to the reader.
  }
  return { error: LOST };
}

async function update() {
  // The server stops a computation when its connection closes.
  latest.abort();
  const { signal } = (latest = new AbortController());
  setStatus(COMPUTING);
  element("failure").hidden = true;
  element("result").ariaBusy = true;

  const outcome = await request(signal);
  if (signal.aborted) return;
  const hasFailed = "error" in outcome;
  element("failure").hidden = !hasFailed;
  element("failure").firstChild.textContent = outcome.error ?? "";
  element("result").hidden = hasFailed;
  if (!hasFailed) await show(outcome);
  if (signal.aborted) return;
  element("result").ariaBusy = false;
  setStatus("");
}

function setStatus(text) {
  // A screen reader announces every change.
  if (element("status").textContent != text) element("status").textContent = text;
}

async function show(answer) {
  element("sentence").replaceChildren(...answer.paragraphs.map((text) => create("p", text)));
  element("warnings").replaceChildren(...answer.warnings.map((text) => create("li", text)));
  element("table").textContent = answer.table;
  element("code").textContent = answer.code;
  URL.revokeObjectURL(element("download").href);
  // The byte-order mark tells a spreadsheet that the symbols are in UTF-8.
  element("download").href = URL.createObjectURL(new Blob(["\ufeff", answer.csv], { type: "text/csv" }));

  // Without this, the page would shorten and scroll while the figures are replaced.
  const figures = element("figures");
  figures.style.minHeight = `${figures.offsetHeight}px`;
  for (const old of views) old.then(discard);
  figures.replaceChildren();
  views = answer.figures.map(({ caption, item }) => {
    const figure = figures.appendChild(create("figure"));
    figure.append(create("figcaption", caption), create("div"));
    return Bokeh.embed.embed_item(item, figure.lastChild);
  });
  await Promise.all(views.map(async (view) => Promise.all((await view).roots.map((root) => root.ready))));
  figures.style.minHeight = "";
}

// Bokeh would otherwise keep every figure that it has drawn.
function discard(figureViews) {
  Bokeh.documents.splice(Bokeh.documents.indexOf(figureViews.roots[0].model.document), 1);
  figureViews.clear();
}

// The texts that a menu's new entry sets. Those that its old entry had set go back to their defaults.
function presetsOf(menu) {
  const presets = JSON.parse(menu.dataset.presets ?? "{}");
  const untouched = Object.entries(presets[texts[menu.name]] ?? {}).filter(([name, text]) => texts[name] == text);
  return { ...Object.fromEntries(untouched.map(([name]) => [name, defaults[name]])), ...presets[menu.value] };
}

form.addEventListener("input", ({ target }) => {
  delete refused[target.name];
  labelSliders();
});
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("change", ({ target }) => {
  const text = target.type == "checkbox" ? (target.checked ? "yes" : "no") : target.value;
  choose({ ...presetsOf(target), [target.name]: text });
});
// A click on a figure sends this event, with new texts for some controls.
document.addEventListener("choose", ({ detail }) => choose(detail));
element("failure").lastChild.addEventListener("click", update);
// The address alone decides the state, and only the server reads addresses.
addEventListener("popstate", () => location.reload());

fillControls();
update();
