// Keeps the controls, the address and the answer in step. All text from the server is set as text, never as HTML.

const COMPUTING = "Computing…";
const COMPILING = "Compiling. This happens only the first time, and can take a minute or two…";
const LOST = "The server does not answer. Start flowlab explore again with the same --port, or open its new address.";

const form = document.querySelector("form");
const element = (id) => document.getElementById(id);
const create = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
const tab = crypto.randomUUID();

let texts = JSON.parse(form.dataset.texts);
let latest = new AbortController();
let views = [];

function fillControls() {
  for (const [name, text] of Object.entries(texts)) {
    const control = form.elements[name];
    if (control.type == "checkbox") control.checked = text == "yes";
    else control.value = text;
  }
  labelSliders();
}

function labelSliders() {
  for (const output of form.querySelectorAll("output")) output.value = element(output.htmlFor.value).value;
}

function choose(changes) {
  texts = { ...texts, ...changes };
  history.pushState(texts, "", `?${new URLSearchParams(texts)}`);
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
    const response = await fetch(`?${new URLSearchParams(texts)}`, { method: "POST", headers: { "X-Tab": tab }, signal });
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

form.addEventListener("input", labelSliders);
form.addEventListener("submit", (event) => event.preventDefault());
form.addEventListener("change", ({ target }) => {
  const text = target.type == "checkbox" ? (target.checked ? "yes" : "no") : target.value;
  choose({ ...JSON.parse(target.dataset.presets ?? "{}")[text], [target.name]: text });
});
// A click on a figure sends this event, with new texts for some controls.
document.addEventListener("choose", ({ detail }) => choose(detail));
element("failure").lastChild.addEventListener("click", update);
addEventListener("popstate", ({ state }) => {
  texts = state ?? JSON.parse(form.dataset.texts);
  fillControls();
  update();
});

fillControls();
update();
