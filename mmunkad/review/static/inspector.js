// One box in its photo, where it can be corrected.

import { $, ask, say } from "./common.js";

const HANDLES = [[0, 1], [2, 1], [0, 3], [2, 3]]; // the two of x1, y1, x2, y2 that each corner moves
const inputs = [...$("corners").querySelectorAll("input")];
let wanted, shown; // a box's number; and that number with what the server says of it

function set(node, attributes) {
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  return node;
}

const ordered = ([x1, y1, x2, y2]) => [Math.min(x1, x2), Math.min(y1, y2), Math.max(x1, x2), Math.max(y1, y2)];
const place = (rect, [x1, y1, x2, y2]) => set(rect, { x: x1, y: y1, width: x2 - x1, height: y2 - y1 });
const svg = (tag) => document.createElementNS($("photo").namespaceURI, tag);

function draw(corners) {
  place($("box"), ordered(corners));
  const r = 3 / $("photo").getScreenCTM().a;
  HANDLES.forEach(([x, y], index) => set($("handles").children[index], { cx: corners[x], cy: corners[y], r }));
}

function fill(corners) {
  inputs.forEach((input, index) => (input.value = Math.round(corners[index] * 10) / 10));
}

export async function inspect(row) {
  wanted = row;
  if (row === undefined) return void ($("inspector").hidden = true);
  const box = await ask(`box/${row}`).catch((error) => say(error.message, true));
  if (!box || wanted !== row) return;
  shown = { row, ...box };
  $("inspector").hidden = false;
  set($("photo"), { viewBox: `0 0 ${box.width} ${box.height}` });
  set($("pixels"), { href: `photo/${row}`, width: box.width, height: box.height });
  $("labels").replaceChildren(
    ...box.labels.map(([corners, name]) => {
      const rect = place(svg("rect"), corners);
      rect.append(Object.assign(svg("title"), { textContent: name }));
      return rect;
    }),
  );
  $("file").textContent = box.name;
  $("score").textContent = `score ${box.score.toFixed(2)}`;
  draw(box.corners);
  fill(box.corners);
}

// `correct` takes a box's number and its new corners.
export function onCorrection(correct) {
  const typed = () => inputs.map((input) => input.valueAsNumber || 0);
  $("corners").oninput = () => draw(typed());
  $("corners").onsubmit = (event) => {
    event.preventDefault();
    correct(shown.row, ordered(typed()));
  };
  HANDLES.forEach(([x, y], index) => {
    const handle = $("handles").children[index];
    handle.onpointerdown = (down) => {
      const { row } = shown, corners = [...shown.corners];
      handle.setPointerCapture(down.pointerId);
      handle.onpointermove = (event) => {
        const point = new DOMPoint(event.clientX, event.clientY).matrixTransform($("photo").getScreenCTM().inverse());
        [corners[x], corners[y]] = [point.x, point.y];
        draw(corners);
        fill(ordered(corners));
      };
      handle.onlostpointercapture = () => {
        handle.onpointermove = null;
        if (String(corners) !== String(shown.corners)) correct(row, ordered(corners));
      };
    };
  });
}
