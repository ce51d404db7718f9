// A diagram and a list of the hyperedges that a paper-preset model used for a node.

import { createCard, createExpandableList, createNote, createSvgElement, h } from "./dom.js";
import { formatPercent } from "./format.js";

const HYPEREDGE_TITLES = {
  neighbours: "Its neighbours", hyperedges: "A given hyperedge",
  nearest: "Its nearest nodes", clusters: "A cluster near it",
};
const MAX_VISIBLE_MEMBERS = 8;

const getColor = (index) => `hsl(${(215 + 137.5 * index) % 360} 60% 45%)`;

/** Return an SVG with node `id` at the center and an ellipse for each of `hyperedges`. Opacity increases with weight. */
function createDiagram(id, hyperedges) {
  const maxWeight = Math.max(...hyperedges.map((entry) => entry.weight), 1e-9);
  const drawHyperedge = ({ nodes, weight }, index) => {
    const angle = (360 * index) / hyperedges.length - 90;
    const style = { fill: getColor(index), stroke: getColor(index), fillOpacity: 0.06 + (0.3 * weight) / maxWeight };
    const drawMember = (name, memberIndex) => createSvgElement("circle", {
      cx: 62 + 17 * Math.floor(memberIndex / 2), cy: memberIndex % 2 ? 9 : -9, r: 5, fill: getColor(index),
    }, createSvgElement("title", {}, name));
    return createSvgElement("g", { transform: `rotate(${angle})` },
      createSvgElement("ellipse", { cx: 60, rx: 78, ry: 28, "stroke-width": 0.5 + 8 * weight, style }),
      nodes.slice(0, MAX_VISIBLE_MEMBERS).map(drawMember),
      createSvgElement("text", { transform: `translate(166) rotate(${-angle})` },
        `${index + 1}: ${formatPercent(weight, 0)}`));
  };
  const label = `The hyperedges of ${id}, as listed next`;
  return createSvgElement("svg", { viewBox: "-200 -182 400 364", role: "img", "aria-label": label },
    hyperedges.map(drawHyperedge),
    createSvgElement("circle", { r: 9, class: "own" }, createSvgElement("title", {}, id)));
}

/** Return the card for the `hyperedges` of the node named `title`. `createNodeLink` renders a member's id. */
export function createHyperedgesCard(title, hyperedges, createNodeLink) {
  const createListItem = ({ kind, id, nodes, weight }, index) => h("li", { style: { borderColor: getColor(index) } },
    h("strong", {}, `${index + 1}. ${HYPEREDGE_TITLES[kind]}`), id && ` (${id})`, `, weight ${formatPercent(weight)}`,
    createExpandableList(nodes, MAX_VISIBLE_MEMBERS, (visibleNodes) =>
      h("div", { class: "members" }, visibleNodes.map(createNodeLink))));
  const isTruncated = hyperedges.some(({ nodes }) => nodes.length > MAX_VISIBLE_MEMBERS);
  const element = createCard("Hyperedges",
    createNote("The groups that the last layer read for this node, in the centre, and the attention that each got. ",
      isTruncated && `The drawing has the first ${MAX_VISIBLE_MEMBERS} members of each.`),
    h("div", { class: "drawn" }, createDiagram(title, hyperedges), h("ol", {}, hyperedges.map(createListItem))));
  element.classList.add("wide");
  return element;
}
