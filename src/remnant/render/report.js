"use strict";
const filter = document.getElementById("filter");
if (filter) {
  const replies = [...document.querySelectorAll(".reply")].map((node) => [node, node.textContent.toLowerCase()]);
  filter.parentElement.hidden = false;
  filter.addEventListener("input", () => {
    const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
    for (const [node, text] of replies) node.hidden = !words.every((word) => text.includes(word));
    const shown = replies.filter(([node]) => !node.hidden).length;
    document.getElementById("shown").value = words.length ? `${shown} of ${replies.length}` : "";
  });
}
let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  for (const node of folded) node.open = true;
});
addEventListener("afterprint", () => {
  for (const node of folded) node.open = false;
});
