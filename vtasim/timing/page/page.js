// What every page uses. Text only ever goes in through text nodes, so no name can become markup.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const grouped = (value) => Math.round(value).toLocaleString("en-US");

function element(tag, ...children) {
  const node = document.createElement(tag);
  node.append(...children);
  return node;
}

function addShape(parent, tag, attributes, text = "") {
  const node = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

// The first row is the header. Gives the other rows' elements.
function fillTable(table, rows) {
  table.replaceChildren(...rows.map((row, number) =>
    element("tr", ...row.map((cell) => element(number ? "td" : "th", cell)))));
  return [...table.rows].slice(1);
}

function fillFigures(list, figures) {
  list.replaceChildren(...figures.map(([name, value]) =>
    element("div", element("dt", name), element("dd", value))));
}

function makeChoosable(row, choose) {
  row.tabIndex = 0;
  row.addEventListener("click", choose);
  row.addEventListener("keydown", ({ key }) => key === "Enter" && choose());
}

function inflate(base64) {
  const bytes = Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}
