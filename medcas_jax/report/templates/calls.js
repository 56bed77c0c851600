"use strict";
const body = document.querySelector(".calls tbody");
if (body) {
  const rows = [...body.rows], headers = [...document.querySelectorAll(".calls th")];
  const search = document.querySelector(".tools input"), shown = document.getElementById("shown");
  const collator = new Intl.Collator(undefined, { numeric: true });
  const compare = (a, b) =>
    "key" in a.dataset ? a.dataset.key - b.dataset.key : collator.compare(a.textContent, b.textContent);

  search.parentElement.hidden = false;
  search.addEventListener("input", () => {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    for (const row of rows) row.hidden = !words.every((word) => row.textContent.toLowerCase().includes(word));
    const count = rows.filter((row) => !row.hidden).length;
    shown.textContent = words.length ? `${count} of ${rows.length} match "${search.value}".` : "";
  });
  headers.forEach((header, column) =>
    header.querySelector("button")?.addEventListener("click", () => {
      const usual = header.dataset.first ?? "ascending", other = usual === "ascending" ? "descending" : "ascending";
      const order = header.getAttribute("aria-sort") === usual ? other : usual, sign = order === "ascending" ? 1 : -1;
      for (const one of headers) one.removeAttribute("aria-sort");
      header.setAttribute("aria-sort", order);
      body.append(...[...rows].sort((a, b) => sign * compare(a.cells[column], b.cells[column])));
    }),
  );
  // A click that ends a selection is for copying an id.
  body.addEventListener("click", ({ target }) => {
    if (!target.closest("a") && getSelection().isCollapsed) target.closest("tr").querySelector("a").click();
  });
}
