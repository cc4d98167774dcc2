// The address holds all of a page's state. This script writes the user's changes into it, fetches
// the page again, and patches in what differs, so that focus, scrolling and typing are undisturbed.
//
//   data-live      a control that is the parameter of its name
//   data-swap      a link whose change to the address is made in place
//   data-merge     a form whose fields are added to the address
//   data-poll      while it is on the page, the page refreshes itself
//   data-announce  read out by a screen reader when it changes
"use strict";

const page = document.getElementById("page");
const here = () => new URL(location.href);
const depth = () => history.state?.depth ?? 0;
let latest = 0; // the number of the newest request; the answers to older ones are dropped
let timer;

function patch(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  const live = fresh.hasAttribute("data-live");
  if (!live && old.isEqualNode(fresh) && !old.querySelector("[data-live]")) return;
  const typing = old === document.activeElement && old.name === fresh.name && old.dataset.typing;
  const { value, checked } = fresh;
  for (const name of old.getAttributeNames()) {
    const usersOwn = name === "open" || (name === "data-typing" && typing);
    if (!fresh.hasAttribute(name) && !usersOwn) old.removeAttribute(name);
  }
  for (const name of fresh.getAttributeNames()) {
    if (old.getAttribute(name) !== fresh.getAttribute(name)) old.setAttribute(name, fresh.getAttribute(name));
  }
  const children = [...fresh.childNodes];
  while (old.childNodes.length > children.length) old.lastChild.remove();
  children.forEach((child, at) => (old.childNodes[at] ? patch(old.childNodes[at], child) : old.append(child)));
  if (live && !typing) {
    if (old.type === "checkbox") old.checked = checked;
    else if (old.value !== value) old.value = value;
  }
}

async function refresh() {
  const number = ++latest;
  clearTimeout(timer);
  page.setAttribute("aria-busy", "true");
  let response, text;
  try {
    response = await fetch(location.href);
    text = await response.text();
  } catch {
    text = null;
  }
  if (number !== latest) return;
  page.removeAttribute("aria-busy");
  document.getElementById("offline").hidden = text !== null;
  if (text === null) return;
  const fresh = new DOMParser().parseFromString(text, "text/html");
  const elsewhere = new URL(response.url).pathname !== location.pathname;
  if (elsewhere || !fresh.getElementById("page")) return location.replace(response.url);
  if (response.redirected) history.replaceState(history.state, "", response.url);
  document.title = fresh.title;
  patch(page, fresh.getElementById("page"));
  document.getElementById("status").textContent = page.querySelector("[data-announce]")?.textContent ?? "";
  settle();
}

function settle() {
  for (const button of page.querySelectorAll("[data-undo]")) button.disabled = depth() === 0;
  for (const marker of page.querySelectorAll(".marker")) {
    const { row } = marker.dataset;
    marker.classList.toggle("candidate", Boolean(page.querySelector(`.candidates [data-row="${row}"]`)));
    marker.classList.toggle("picked", row === here().searchParams.get("picked"));
  }
  if (page.querySelector("[data-poll]")) timer = setTimeout(refresh, 200);
}

// Go to an address. One that only `continues` the last change, such as a further letter, is no step of its own.
function go(url, continues = false) {
  if (url.pathname !== location.pathname) return location.assign(url);
  if (continues) history.replaceState(history.state, "", url);
  else if (url.href !== location.href) history.pushState({ depth: depth() + 1 }, "", url);
  refresh();
}

function change(control, continues) {
  const url = here();
  const { name, value, dataset } = control;
  if (control.type === "checkbox") {
    url.searchParams.delete(name, value);
    if (control.checked !== (dataset.live === "unticked")) url.searchParams.append(name, value);
  } else if (value === (dataset.default ?? "") && !("keepEmpty" in dataset)) url.searchParams.delete(name);
  else url.searchParams.set(name, value);
  for (const other of dataset.clears?.split(" ") ?? []) url.searchParams.delete(other);
  go(url, continues);
}

// A link was made for the address that was drawn. Changes since then must survive a click on it.
function rebased(link) {
  const [drawn, wanted, url] = [new URL(page.dataset.address, location), new URL(link), here()];
  if (wanted.pathname !== drawn.pathname) return wanted;
  for (const pair of drawn.searchParams) if (!wanted.searchParams.has(...pair)) url.searchParams.delete(...pair);
  for (const pair of wanted.searchParams) {
    if (!drawn.searchParams.has(...pair) && !url.searchParams.has(...pair)) url.searchParams.append(...pair);
  }
  return url;
}

function send(form) {
  const tooLarge = form.elements.file.files[0].size > Number(form.dataset.mostBytes);
  form.querySelector(".error").hidden = !tooLarge;
  if (!tooLarge) form.requestSubmit();
}

page.addEventListener("input", ({ target }) => {
  if (!target.matches("input[data-live]:not([type=checkbox])")) return;
  const continues = Boolean(target.dataset.typing);
  target.dataset.typing = "true";
  if (target.dataset.live === "typing") change(target, continues);
});

page.addEventListener("change", ({ target }) => {
  if (target.type === "file") return target.files.length && send(target.form);
  if (!target.matches("[data-live]")) return;
  delete target.dataset.typing;
  if (target.dataset.live !== "typing") change(target);
});

page.addEventListener("click", (event) => {
  const { target } = event;
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  const link = target.closest("a[data-swap]");
  const marker = target.closest(".marker[data-row]");
  const copy = target.closest("[data-copy]");
  if (link) {
    event.preventDefault();
    go(rebased(link.href));
  } else if (marker) {
    const url = here();
    url.searchParams.set("picked", marker.dataset.row);
    go(url, true);
  } else if (target.closest("[data-undo]")) history.back();
  else if (copy) {
    getSelection().selectAllChildren(document.getElementById(copy.dataset.copy));
    navigator.clipboard?.writeText(getSelection().toString()).then(() => (copy.textContent = "Copied"));
  } else if (!target.closest("a") && !getSelection().toString()) target.closest(".rows tbody tr")?.querySelector("a")?.click();
});

page.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.matches("[data-with-address]")) form.action = new URL(form.action).pathname + location.search;
  if (!form.matches("[data-merge]")) return;
  event.preventDefault();
  const url = here();
  for (const [name, value] of new FormData(form)) if (value) url.searchParams.append(name, value);
  form.reset();
  go(url);
});

page.addEventListener("dragover", (event) => page.querySelector(".drop") && event.preventDefault());
page.addEventListener("drop", (event) => {
  const form = page.querySelector(".drop");
  if (!form || !event.dataTransfer.files.length) return;
  event.preventDefault();
  form.elements.file.files = event.dataTransfer.files;
  send(form);
});

addEventListener("popstate", () => {
  page.querySelector("[data-typing]")?.removeAttribute("data-typing");
  refresh();
});
settle();
