// What the page's parts share. Users' text only ever goes into text nodes.

export const $ = (id) => document.getElementById(id);

export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const boxes = (count) => `${count.toLocaleString()} ${count === 1 ? "box" : "boxes"}`;

let hiding;

export function say(text, bad = false) {
  Object.assign($("message"), { textContent: text, hidden: false, className: bad ? "bad" : "" });
  clearTimeout(hiding);
  hiding = setTimeout(() => ($("message").hidden = true), bad ? 8000 : 2500);
}

// The server's answer, or an error whose message can be shown. With a body, it is a POST.
export async function ask(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, body ? post : {}).catch(() => null);
  if (response?.ok) return response.json();
  if (response?.status === 409) throw new Error((await response.json()).error);
  if (response && response.status !== 404) throw new Error(`The server could not do that (${response.status}).`);
  throw new Error("The server has stopped. Your earlier decisions are saved; run mmunkad review again.");
}
