"use strict";

const SLOW_MS = 2000;
const LINE = 40;

const panel = document.querySelector("aside");
const form = document.getElementById("answer");
const problem = document.getElementById("problem");

document.addEventListener("keydown", (event) => {
  const distance = scrollDistance(event);
  if (distance !== undefined) return scrollInsteadOfChoosing(event, distance);
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Enter") return goOn(event);
  for (const input of panel.querySelectorAll("input:enabled")) {
    if (input.getAttribute("aria-keyshortcuts") === event.key.toUpperCase()) input.click();
  }
});

function scrollDistance(event) {
  const page = (event.shiftKey ? -0.5 : 0.5) * innerHeight;
  return { ArrowDown: LINE, ArrowUp: -LINE, ArrowLeft: 0, ArrowRight: 0, " ": page }[event.key];
}

// On a focused radio button or button, the browser would choose or submit with these keys.
function scrollInsteadOfChoosing(event, distance) {
  if (!panel.contains(event.target)) return;
  event.preventDefault();
  document.getElementById("note").focus({ preventScroll: true });
  scrollBy(0, distance);
}

function goOn(event) {
  if (event.target.closest("footer")) return;
  event.preventDefault();
  if (event.repeat) return;
  if (form) form.querySelector("button").click();
  else if (!isSettling()) document.getElementById("next").click();
}

// A page that has only just opened takes no press: see `settle` in study.css.
function isSettling() {
  return document.querySelector("main").getAnimations().length > 0;
}

form?.addEventListener("change", () => {
  if (problem.textContent) problem.textContent = whatIsMissing();
});

form?.addEventListener("submit", (event) => {
  event.preventDefault();
  problem.textContent = whatIsMissing();
  if (!problem.textContent) send(new URLSearchParams(new FormData(form)));
});

function whatIsMissing() {
  const wanted = { readmit: "Yes or No", confidence: "how sure you are" };
  const missing = Object.keys(wanted).filter((name) => !form.elements[name].value);
  return missing.length ? `Choose ${missing.map((name) => wanted[name]).join(", and ")}.` : "";
}

// The choices are locked while they are on their way, so that the page shows what is being saved.
async function send(body) {
  const lock = (locked) => [...form.elements].forEach((element) => (element.disabled = locked));
  lock(true);
  const slow = setTimeout(() => {
    problem.textContent = "The server has not confirmed this answer yet. Wait, or tell whoever runs the study.";
  }, SLOW_MS);
  try {
    const response = await fetch(form.action, { method: "POST", body });
    if (response.ok) return location.replace(response.url);
    problem.textContent = await response.text();
  } catch {
    problem.textContent = "The server did not confirm your answer. Once rate_notes is running again, give it again.";
  }
  clearTimeout(slow);
  lock(false);
}
