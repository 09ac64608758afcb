// The list of piles, the crops of one pile, and the decisions on them. The server holds all that lasts.

import { $, ask, boxes, element, say } from "./common.js";
import { inspect, onCorrection } from "./inspector.js";
import "./jobs.js";

const PAGE = 120; // crops that are added to the grid at a time
const KINDS = { // each kind of pile's heading, and its title
  like: ["Like what you named", (name) => `Like ${name}`],
  group: ["Unknown objects", (number) => `Group ${number}`],
  missed: ["Missed in your classes", (name) => `Missed ${name}`],
  loose: ["Others", () => "In no group"],
  named: ["Decided", (name) => name],
  rejected: ["Decided", () => "Rejected"],
};

let overview = { version: -1, piles: [] };
let pile, cursor = 0, anchor = 0, deciding = false;
const selected = new Set();

const isOpen = ({ kind }) => kind !== "named" && kind !== "rejected";
const chosen = () => (selected.size ? pile.boxes.filter((row) => selected.has(row)) : pile.boxes);

function cropImage(row) {
  const image = element("img", { loading: "lazy", alt: "", draggable: false });
  image.src = `crop/${row}?${overview.corrected[row] ?? ""}`;
  return image;
}

function pileButton(own, onclick) {
  const parts = [...own.boxes.slice(0, 2).map(cropImage), element("span", {}, own.title), element("small", {}, own.boxes.length)];
  const button = element("button", { className: "pile", title: own.title, onclick }, ...parts);
  button.dataset.pile = own.key;
  return button;
}

function pileList(piles, onclick) {
  return piles.flatMap((own, index) => [
    ...(own.heading === piles[index - 1]?.heading ? [] : [element("h3", {}, own.heading)]),
    pileButton(own, () => onclick(own)),
  ]);
}

// Drawing

function take(news) {
  if (!news || news.version <= overview.version) return;
  const onward = pile ? overview.piles.slice(overview.piles.indexOf(pile)) : []; // if the pile is gone, the next one opens
  overview = news;
  for (const own of overview.piles) {
    [, own.kind, own.name] = own.key.match(/^(\w+):(.*)$/s);
    [own.heading, own.title] = [KINDS[own.kind][0], KINDS[own.kind][1](own.name)];
  }
  const count = (piles) => piles.reduce((sum, own) => sum + own.boxes.length, 0);
  const decided = count(overview.piles.filter((own) => !isOpen(own)));
  $("data").textContent = overview.data;
  $("decided").textContent = `${decided.toLocaleString()} of ${boxes(overview.total)} decided`;
  Object.assign($("progress"), { max: overview.total || 1, value: decided });
  $("undo").disabled = !overview.decisions;
  $("teach").disabled = $("open-write").disabled = !overview.piles.some((own) => own.kind === "named");
  $("classes").replaceChildren(...overview.classes.map((value) => element("option", { value })));
  $("piles").replaceChildren(...pileList(overview.piles, (own) => (open(own), $("crops").focus({ preventScroll: true }))));
  const current = (former) => overview.piles.find((own) => own.key === former?.key);
  open(current(onward.find((former) => current(former) && (former === pile || isOpen(former)))) ?? overview.piles[0]);
}

function open(own) {
  const same = own && own.key === pile?.key, shown = same ? $("crops").children.length : 0;
  const members = new Set(same ? own.boxes : []), looking = same ? own.boxes.indexOf(pile.boxes[cursor]) : -1;
  for (const row of selected) if (!members.has(row)) selected.delete(row);
  pile = own;
  $("actions").hidden = !pile;
  $("title").textContent = pile?.title ?? "Nothing was found. For more, run discover with a higher --false-alarms.";
  $("crops").replaceChildren();
  if (!pile) return inspect(undefined);
  for (const button of $("piles").querySelectorAll(".pile")) {
    button.setAttribute("aria-current", button.dataset.pile === pile.key);
    if (button.dataset.pile === pile.key && !same) button.scrollIntoView({ block: "nearest" });
  }
  if (!same) document.querySelector("main").scrollTop = anchor = cursor = 0;
  showCrops(Math.max(shown, PAGE));
  look(looking < 0 ? cursor : looking);
  showSelection();
}

function showCrops(count) {
  for (let index = $("crops").children.length; index < Math.min(count, pile.boxes.length); index++) {
    const crop = element("div", { className: "crop", id: `crop-${pile.boxes[index]}`, role: "option" }, cropImage(pile.boxes[index]));
    crop.setAttribute("aria-selected", selected.has(pile.boxes[index]));
    crop.onclick = (event) => (look(index), select(event.shiftKey));
    $("crops").append(crop);
  }
}

function look(index) {
  cursor = Math.max(Math.min(index, pile.boxes.length - 1), 0);
  showCrops(cursor + 1);
  $("crops").querySelector(".current")?.classList.remove("current");
  $("crops").children[cursor].classList.add("current");
  $("crops").setAttribute("aria-activedescendant", $("crops").children[cursor].id);
  inspect(pile.boxes[cursor]);
}

function select(range) {
  if (range) pile.boxes.slice(Math.min(anchor, cursor), Math.max(anchor, cursor) + 1).forEach((row) => selected.add(row));
  else if (!selected.delete(pile.boxes[cursor])) selected.add(pile.boxes[cursor]);
  anchor = cursor;
  showSelection();
}

function showSelection() {
  [...$("crops").children].forEach((crop, index) => crop.setAttribute("aria-selected", selected.has(pile.boxes[index])));
  $("scope").textContent = selected.size ? `${selected.size} of ${boxes(pile.boxes.length)} selected` : boxes(pile.boxes.length);
  $("accept").hidden = pile.kind !== "like" && pile.kind !== "missed";
  $("reopen").hidden = isOpen(pile);
  $("reject").hidden = pile.kind === "rejected";
  $("split").hidden = $("open-merge").hidden = !isOpen(pile);
  $("take-out").hidden = !["group", "missed", "named"].includes(pile.kind);
  $("split").disabled = pile.boxes.length < 2;
  $("take-out").disabled = !selected.size;
}

// Deciding

const refresh = () => ask(`overview?version=${overview.version}`).then(take, (error) => say(error.message, true));

async function send(decision, done) {
  if (deciding) return false; // a second press must not land on the pile that comes next
  deciding = true;
  try {
    const news = await ask("decide", decision);
    if (decision.action !== "correct") selected.clear();
    take(news);
    say(done);
    $("crops").focus({ preventScroll: true });
    return true;
  } catch (error) {
    say(error.message, true);
    await refresh();
    inspect(pile?.boxes[cursor]);
    return false;
  } finally {
    deciding = false;
  }
}

function decide(action, verb, more = {}) {
  return send({ action, pile: pile.key, boxes: chosen(), ...more }, `${boxes(chosen().length)} ${verb}`);
}

const name = (text) => decide("name", `named ${text}`, { name: text });

$("naming").onsubmit = async (event) => {
  event.preventDefault();
  if (await name($("name").value)) $("name").value = "";
};
$("accept").onclick = () => name(pile.name);
$("reject").onclick = () => decide("reject", "rejected");
$("reopen").onclick = () => decide("reopen", "reopened");
$("take-out").onclick = () => decide("move", "taken out", { group: "loose:" });
$("split").onclick = () => (selected.size ? decide("move", "split off") : decide("split", "split in two"));
$("undo").onclick = () => send({ action: "undo", version: overview.version }, "Undone");
$("open-help").onclick = () => $("help").showModal();
$("open-merge").onclick = () => {
  const targets = overview.piles.filter((own) => own !== pile && ["group", "missed", "named"].includes(own.kind));
  const merge = (own) => {
    $("merge").close();
    own.kind === "named" ? name(own.name) : decide("move", `merged into ${own.title}`, { group: own.key });
  };
  $("targets").replaceChildren(...pileList(targets, merge));
  $("merge").showModal();
};
onCorrection((row, corners) => send({ action: "correct", boxes: [row], corners }, "Box corrected"));

// The keyboard

function press(event) {
  const key = event.key.toLowerCase(), columns = getComputedStyle($("crops")).gridTemplateColumns.split(" ").length;
  const step = { arrowleft: -1, arrowright: 1, arrowup: -columns, arrowdown: columns }[key];
  const control = [...document.querySelectorAll("[data-key]")].find((node) => node.dataset.key === key && node.offsetParent);
  if (event.ctrlKey || event.metaKey || event.altKey) return key === "z" && !event.altKey && !event.shiftKey && ($("undo").click(), true);
  if (control) {
    if (!event.repeat) control.matches("input") ? control.focus() : control.click();
  } else if (step) {
    look(cursor + step);
    $("crops").focus({ preventScroll: true });
    $("crops").children[cursor].scrollIntoView({ block: "nearest" });
  } else if (key === " " && !event.target.matches("button")) {
    select(event.shiftKey);
  } else if (key === "escape") {
    selected.clear();
    showSelection();
  } else if (key === "j" || key === "k") {
    open(overview.piles[overview.piles.indexOf(pile) + (key === "j" ? 1 : -1)] ?? pile);
  } else return false;
  return true;
}

document.onkeydown = (event) => {
  if (!pile || !event.key || document.querySelector("dialog[open]")) return;
  if (!event.target.matches("input")) return void (press(event) && event.preventDefault());
  if (event.key === "Escape") $("crops").focus({ preventScroll: true });
};

const atTheEnd = new IntersectionObserver(
  (entries) => {
    if (!pile || !entries.at(-1).isIntersecting || $("crops").children.length === pile.boxes.length) return;
    showCrops($("crops").children.length + PAGE);
    atTheEnd.unobserve($("more")); // on a large screen the end may still be in sight
    atTheEnd.observe($("more"));
  },
  { root: document.querySelector("main"), rootMargin: "300px" },
);
atTheEnd.observe($("more"));

await refresh();
setInterval(() => document.hidden || deciding || refresh(), 2000);
