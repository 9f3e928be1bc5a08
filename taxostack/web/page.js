const VERDICTS = {ok: "Accepted", broader: "Only the broader category is accepted", review: "Needs review"};
let files = [], latest = 0;

const figure = (src, caption) =>
  make("figure", {}, ...(src ? [make("img", {src, alt: "", className: "photo"})] : []), make("figcaption", {}, caption));

async function preview(file) {
  const body = new FormData();
  body.append("photo", file);
  const shown = await ask("preview", {method: "POST", body}).then(response => response.blob(), () => null);
  return figure(shown && URL.createObjectURL(shown), file.name);
}

function show(answer, previews) {
  $("status").className = `status ${answer.status}`;
  $("status").textContent = VERDICTS[answer.status] + (answer.reason && `: ${answer.reason}`);
  $("label").textContent = (answer.status === "review" ? "Best guess: " : "") + answer.label;
  $("confidence").textContent = `Confidence: ${percent(answer.confidence)}`;
  $("given").replaceChildren(...previews);
  $("alternatives").replaceChildren(...answer.alternatives.map(
    other => make("li", {}, `${other.label}: ${percent(other.confidence)}`)));
  $("neighbours").replaceChildren(...answer.neighbours.map(near => figure(near.photo, near.label)));
  $("nearest").hidden = !answer.neighbours.length;
  $("message").textContent = answer.skipped.join("; ");
  $("answer").hidden = false;
}

// Returns the new turn. Whatever an earlier one brings, answer or failure, is dropped.
function clear() {
  $("answer").hidden = $("busy").hidden = true;
  $("message").textContent = "";
  return ++latest;
}

async function classify() {
  const body = new FormData($("fields")), turn = clear();
  if (!files.length && ![...body.values()].some(Boolean)) return;
  files.forEach(file => body.append("photos", file));
  $("busy").hidden = false;
  try {
    const url = `predict?top_k=3&neighbours=6&precision=${$("precision").value}`;
    const [answer, ...previews] = await Promise.all([
      ask(url, {method: "POST", body}).then(response => response.json()), ...files.map(preview)]);
    if (turn === latest) show(answer, previews);
  } catch (error) {
    if (turn === latest) $("message").textContent = error.message;
  }
  if (turn === latest) $("busy").hidden = true;
}

$("files").onchange = event => {
  files = [...event.target.files];
  event.target.value = "";  // Or choosing the same file again would be no change.
  classify();
};
$("precision").onchange = classify;
$("fields").onsubmit = event => { event.preventDefault(); classify(); };
$("fields").onreset = () => { files = []; clear(); };
document.ondragover = event => event.preventDefault();
document.ondrop = event => { event.preventDefault(); files = [...event.dataTransfer.files]; classify(); };
ask("inputs").then(response => response.json()).then(inputs => {
  $("texts").append(...[...inputs.text, ...inputs.numbers].map(name => make("label", {}, name, make("input", {name}))));
  $("drop").hidden = !inputs.photos;
}, error => { $("message").textContent = error.message; });
