// The two buttons: teaching, and writing the data set.

import { $, ask, element, say } from "./common.js";

const TITLES = { teach: ["Teaching", "Taught"], write: ["Writing", "Written"] };
let running = false;

function result(job) {
  const parts = [element("p", {}, `${job.summary ?? ""} It is in `, element("code", {}, job.path))];
  if (job.table) {
    const row = (cells, index) => element("tr", {}, ...cells.map((cell) => element(index ? "td" : "th", {}, cell)));
    parts.push(element("table", {}, ...job.table.map(row)));
  }
  parts.push(...job.notes.map((note) => element("p", { className: "quiet" }, note)));
  if (job.photos) {
    const titles = ["Before", "After"];
    const pictures = job.photos.flat().map((src, index) => element("img", { src, alt: titles[index % 2] }));
    parts.push(element("div", { className: "pairs" }, ...titles.map((title) => element("b", {}, title)), ...pictures));
  }
  return parts;
}

function show(job) {
  $("job-title").textContent = job.error ? "That did not work" : TITLES[job.kind][job.doing ? 0 : 1];
  const bar = element("progress", job.total ? { max: job.total, value: job.done } : {});
  const parts = job.doing ? [element("p", {}, `${job.doing}…`), bar] : job.error ? [element("p", {}, job.error)] : result(job);
  $("job-body").replaceChildren(...parts);
}

async function run(path, body) {
  if (running) return $("job").showModal();
  running = true;
  try {
    let job = await ask(path, body);
    for (show(job), $("job").showModal(); job.doing; show(job)) {
      await new Promise((wake) => setTimeout(wake, 400));
      job = await ask("job");
    }
    if (!$("job").open) $("job").showModal();
  } catch (error) {
    $("job").close();
    say(error.message, true);
  }
  running = false;
}

$("teach").onclick = () => run("teach", {});
$("open-write").onclick = () => $("write").showModal();
$("start-write").onclick = () => run("write", { format: $("format").value });
