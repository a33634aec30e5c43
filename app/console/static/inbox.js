// Deciding without leaving the inbox. It builds on console.js.
"use strict";

const list = document.getElementById("approvals");
const several = document.getElementById("several");
const said = document.getElementById("said");
const boxes = () => [...list.querySelectorAll("article:not(.gone, [aria-busy]) .pick input")];
const selected = () => boxes().filter((box) => box.checked);
let hiding;

// The cards that are shown are asked for by id, so that each tells what became of its call.
live.address = () => {
  const address = new URL(location.href);
  const cards = [...list.querySelectorAll("article:not(.gone, [data-final])")];
  address.searchParams.set("shown", cards.slice(0, 100).map((card) => card.dataset.call));
  return address;
};

function countSelected() {
  const count = selected().length;
  document.getElementById("selected").textContent = count;
  document.getElementById("all").checked = count > 0 && count === boxes().length;
}

function say(text, isBad) {
  clearTimeout(hiding);
  said.textContent = text;
  said.classList.toggle("bad", isBad);
  said.hidden = false;
  if (!isBad) hiding = setTimeout(() => (said.hidden = true), 4000);
}

async function decide(cards, decision, comment) {
  const body = new URLSearchParams({ csrf: several.elements.csrf.value, decision, comment });
  for (const card of cards) {
    body.set(`call.${card.dataset.call}`, "on");
    body.set(`comment.${card.dataset.call}`, card.querySelector("textarea").value);
    card.ariaBusy = "true";
  }
  live.changes++;
  try {
    // `keepalive`: it is sent even if the page is left at once. Browsers allow that for 64 KB in all.
    const sending = { method: "POST", body, keepalive: String(body).length < 4000 };
    const fresh = await load(several.getAttribute("action"), sending);
    if (!fresh) return false;
    const answer = fresh.getElementById("said");
    const problem = fresh.querySelector("[role=alert]");
    for (const card of cards) show(card, fresh.getElementById(card.id));
    const total = fresh.getElementById("total");
    if (total && !problem) document.getElementById("total").textContent = total.textContent;
    const isBad = Boolean(problem) || answer.classList.contains("bad");
    say((problem ?? answer).textContent, isBad);
    return !isBad;
  } catch {
    say(said.dataset.unsure, true);
    return false;
  } finally {
    live.changes++;
    cards.forEach((card) => (card.ariaBusy = null));
    countSelected();
  }
}

function show(card, fresh) {
  if (!fresh || fresh.querySelector("form")) return;
  const hadFocus = card.contains(document.activeElement);
  card.querySelector("form")?.remove();
  merge(card, fresh);
  if (hadFocus) card.querySelector(".outcome")?.focus({ preventScroll: true });
}

list.addEventListener("submit", (event) => {
  event.preventDefault();
  const card = event.target.closest("article");
  if (!card.ariaBusy) decide([card], event.submitter.value, "");
});
several.addEventListener("submit", async (event) => {
  event.preventDefault();
  const cards = selected().map((box) => box.closest("article"));
  if (!cards.length) {
    // Not for the second half of a double tap.
    if (said.hidden && !list.querySelector("[aria-busy]")) say(several.dataset.none, false);
  } else if (await decide(cards, event.submitter.value, several.elements.comment.value)) {
    several.elements.comment.value = "";
  }
});
addEventListener("change", (event) => {
  if (event.target.id === "all") boxes().slice(0, 100).forEach((box) => (box.checked = event.target.checked));
  countSelected();
});
said.addEventListener("click", () => (said.hidden = true));
addEventListener("keydown", (event) => event.key === "Escape" && (said.hidden = true));
addEventListener("refreshed", countSelected);
