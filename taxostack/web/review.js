const QUEUES = {doubtful: "Doubtful items", suspects: "Suspect labels"};
const REFRESH_MS = 1500, FOUND_AT_MOST = 8, PHOTO_SIDE = 480, LARGE_SIDE = 1400;

// `items[0]` is on the screen. The next are shown at once, while a decision is being stored.
let queue = "doubtful", items = [], grid = null, offered = [], classes = [], classesVersion = null;
let unscored = 1, isFirst = true;
// This tab's own steps, so that its undo never takes back another tab's work.
const steps = JSON.parse(sessionStorage.getItem(VISIT) ?? "[]");
const keepSteps = () => sessionStorage.setItem(VISIT, JSON.stringify(steps.slice(-200)));
const unstored = new Set();

// Requests go one after another, so that no answer can overtake a later one.
let line = Promise.resolve(), inLine = 0;
function inTurn(work) {
  inLine++;
  line = line.then(work).catch(error => { $("message").textContent = error.message; }).finally(() => inLine--);
}
const call = (url, body) => ask(url, {
  method: body ? "POST" : "GET",
  headers: {"X-Token": TOKEN, "Content-Type": "application/json"},
  body: body && JSON.stringify(body),
}).then(response => response.json());

const photoUrl = (row, side = PHOTO_SIDE) => `${queue}/photo/${row}?side=${side}&visit=${VISIT}`;
const image = src => make("img", {src, alt: "", onerror: event => { event.target.hidden = true; }});
const exampleUrl = (label, number) => `example?${new URLSearchParams({label, number, visit: VISIT})}`;

// The item on the screen stays as it is, or a key could land on a choice that was never seen.
function update(state, from) {
  unscored = state.unscored;
  $("note").textContent = [state.note, unscored && `${unscored.toLocaleString("en")} items are still to be scored.`].filter(Boolean).join(" ");
  if (state.fault) $("message").textContent = state.fault;
  for (const [name, count] of Object.entries(state.waiting)) {
    if (!$(name)) $("queues").append(make("button", {id: name, onclick: () => openQueue(name)}));
    $(name).textContent = `${QUEUES[name]}: ${count.toLocaleString("en")}`;
    $(name).setAttribute("aria-pressed", name === queue);
  }
  if (state.version !== classesVersion && (!classes.length || inLine < 2)) {
    classesVersion = state.version;
    call("classes").then(list => { classes = list; }, () => { classesVersion = null; });
  }
  if (from !== queue) return;
  const shown = items.slice(0, 1), numbers = new Set([...unstored, ...shown.map(item => item.number)]);
  items = [...shown, ...state.items.filter(item => !numbers.has(item.number) && numbers.add(item.number))];
  items.slice(1, 3).forEach(item => item.photos.slice(0, 1).forEach(row => image(photoUrl(row))));
  if (!shown.length) show();
}

function show() {
  const [item] = items;
  grid = null;
  $("work").hidden = !item;
  $("empty").hidden = Boolean(item);
  $("empty").textContent = unscored || inLine > 1 ? "Working…" : "Nothing is left in this queue.";
  $("skip").disabled = $("many").disabled = !item;
  $("enlarge").disabled = !item?.photos.length;
  $("undo").disabled = !steps.length && !unstored.size;
  $("item").hidden = false;
  $("grid").hidden = true;
  $("many").setAttribute("aria-pressed", false);
  if (!item) return;
  $("photos").replaceChildren(...item.photos.map((row, place) =>
    make("button", {ariaLabel: `Enlarge photo ${place + 1}`, onclick: () => enlarge(row)}, image(photoUrl(row)))));
  $("title").textContent = item.title;
  $("text").textContent = item.text;
  $("numbers").textContent = Object.entries(item.numbers).filter(pair => pair[1]).map(pair => pair.join(": ")).join(", ");
  $("id").textContent = $("id").title = item.id;
  $("reason").textContent = `Why it is here: ${item.choices.length ? item.reason : "nothing like it has a label yet"}.`;
  $("search").value = "";
  offer();
  // With nothing known yet, a cluster teaches more than one item.
  if (!item.choices.length && isFirst) toggleGrid();
  isFirst = false;
}

function found(query) {
  const words = query.toLowerCase().split(/[\s>]+/).filter(Boolean);
  const text = own => `${own.title} ${own.label}`.toLowerCase();
  const leaf = own => own.title.split(" > ").at(-1).toLowerCase();
  const rank = own => [leaf(own) === words.join(" "), words.every(word => leaf(own).includes(word))].filter(Boolean).length;
  const matches = classes.filter(own => words.every(word => text(own).includes(word)));
  matches.sort((a, b) => rank(b) - rank(a) || a.title.length - b.title.length);
  const exists = classes.some(own => own.label === query || own.title === query);
  return [...matches.slice(0, FOUND_AT_MOST), ...(exists ? [] : [{label: query, title: query, examples: 0, isNew: true}])];
}

function offer() {
  const query = $("search").value.trim();
  offered = query ? found(query) : items[0].choices;
  $("choices").replaceChildren(...offered.map((choice, place) => {
    const cut = choice.title.lastIndexOf(" > ") + 1;
    const facts = [
      choice.isNew && "Make this class", queue === "suspects" && !query && !place && "Its label now",
      choice.title.slice(0, cut), choice.confidence !== undefined && percent(choice.confidence),
    ];
    const key = place ? (query ? "Tab" : String(place + 1)) : "Enter";
    return make("button", {className: place ? "" : "first", onclick: () => decide(choice.label)},
      make("kbd", {}, key),
      make("span", {}, make("b", {}, choice.title.slice(cut && cut + 2)), make("br"), make("small", {className: "quiet"}, facts.filter(Boolean).join(" · "))),
      ...Array.from({length: choice.examples}, (_, number) => image(exampleUrl(choice.label, number))));
  }));
}

// Without a label, this skips.
function decide(label) {
  const ticked = grid && label ? grid.filter((_, place) => $("grid").children[place].firstChild.checked) : items.slice(0, 1);
  if (!ticked.length) return;
  const numbers = ticked.map(item => item.number), from = queue;
  numbers.forEach(number => unstored.add(number));
  items = items.filter(item => !unstored.has(item.number));
  $("message").textContent = "";
  document.activeElement.blur();
  inTurn(async () => {
    const state = await call(`${from}/decide`, {items: numbers, label}).catch(error => {
      throw new Error(`Not stored: ${label ?? "the skip"} for ${ticked[0].title || ticked[0].id}. ${error.message}`);
    }).finally(() => numbers.forEach(number => unstored.delete(number)));
    steps.push([from, state.step]);
    keepSteps();
    const what = numbers.length > 1 ? `${numbers.length} items` : ticked[0].title || ticked[0].id;
    const twin = state.twin ? ` This new class is much like “${state.twin}”. U takes it back.` : "";
    $("saved").textContent = label ? `Stored: ${what} is ${label}.${twin}` : `Skipped ${what}.`;
    update(state, from);
  });
  show();
}

function undo() {
  inTurn(async () => {
    if (!steps.length) return;
    const [from, step] = steps.pop();
    keepSteps();
    const state = await call(`${from}/undo/${step}`, {});
    [queue, items] = [from, []];
    $("saved").textContent = "Undone.";
    update(state, from);
  });
}

function toggleGrid() {
  const [item] = items;
  if (grid || !item) return show();
  inTurn(async () => {
    const state = await call(`${queue}/like/${item.number}`);
    if (items[0] !== item) return;
    grid = state.items;
    $("grid").replaceChildren(...grid.map(own => make("label", {title: own.title || own.id},
      make("input", {type: "checkbox", checked: true}), ...own.photos.slice(0, 1).map(row => image(photoUrl(row, 200))),
      (own.title || (own.photos.length ? "" : own.id)).slice(0, 60))));
    $("reason").textContent = "Untick the items that differ. The class that you choose goes to all the others.";
    $("item").hidden = true;
    $("grid").hidden = false;
    $("many").setAttribute("aria-pressed", true);
  });
}

function enlarge(row = items[0]?.photos[0]) {
  if (row === undefined) return;
  $("large").firstChild.src = photoUrl(row, LARGE_SIDE);
  $("large").showModal();
}

function refresh() {
  inTurn(async () => {
    const from = queue;
    update(await call(`${from}/next`), from);
  });
}

function openQueue(name) {
  [queue, items] = [name, []];
  document.activeElement.blur();
  refresh();
  $("work").hidden = true;
}

const KEYS = {s: () => decide(null), u: undo, g: toggleGrid, z: () => enlarge(), "/": () => $("search").focus()};
document.onkeydown = event => {
  const key = event.key.toLowerCase(), pick = place => items.length && offered[place] && decide(offered[place].label);
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  if ($("large").open) return void (key === "z" && $("large").close());
  if (key === "escape") return void (document.activeElement.blur(), show());
  const isTyping = event.target === $("search");
  const action = key === "enter" ? !event.target.closest("button, a") && (() => pick(0))
    : !isTyping && (/^[1-9]$/.test(key) ? () => pick(key - 1) : KEYS[key]);
  if (!action) return;
  event.preventDefault();
  if (!event.repeat) action();  // A held key must not label items that nobody has seen.
};
$("search").oninput = offer;
$("skip").onclick = KEYS.s;
$("undo").onclick = () => { $("undo").blur(); undo(); };
$("many").onclick = () => { $("many").blur(); toggleGrid(); };
$("enlarge").onclick = KEYS.z;
$("large").onclick = () => $("large").close();
window.onbeforeunload = event => { if (unstored.size) event.preventDefault(); };
refresh();
setInterval(() => inLine || refresh(), REFRESH_MS);
