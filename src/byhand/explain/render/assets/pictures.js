// The overview's pictures. Each links to the step that it is drawn from.
const percent = (share) => `${(100 * share).toFixed(share < 0.001 ? 3 : 1)}%`;
const linkIfShown = (name, row, column) => (stepsByName.get(name)?.rows ? { href: linkTo({ name }, row, column) } : {});

// A canvas with a pixel for each cell. `colour` gives [red, green, blue, opacity].
function heatMap(rows, columns, style, colour) {
  const canvas = element("canvas", { width: columns, height: rows, style });
  const image = new ImageData(columns, rows);
  for (let n = 0; n < rows * columns; n++) image.data.set(colour(Math.floor(n / columns), n % columns), 4 * n);
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function drawNextTokens(positions) {
  const bars = element("div");
  const buttons = positions.map(({ token }, row) => {
    const button = element("button", {}, token);
    button.addEventListener("click", () => choose(row));
    return button;
  });
  function choose(row) {
    buttons.forEach((button, n) => button.setAttribute("aria-pressed", n === row));
    const bar = ({ id, token, chance, right }) =>
      element(
        "a",
        { class: right ? "chance right" : "chance", title: right ? "The token that really follows" : "", ...linkIfShown("probabilities", row, id) },
        element("bdi", {}, token),
        percent(chance) + (right ? " ✓" : ""),
        element("i", { style: `width: ${100 * chance}%` }),
      );
    bars.replaceChildren(...positions[row].bars.map(bar));
  }
  choose(positions.length - 1);
  byId("next").append(element("div", { class: "tokens" }, buttons), bars);
}

function drawAttention(layers) {
  const readout = element("p", { class: "readout" });
  function drawHead({ rows, columns }, { step, shades }, number) {
    const bytes = Uint8Array.from(atob(shades), (character) => character.charCodeAt(0));
    const share = (row, column) => bytes[row * columns.length + column] / 255;
    const longest = Math.max(rows.length, columns.length);
    const [labelled, size] = [longest <= 12, longest <= 12 ? 17 : 140 / longest];
    // With many tokens nearly all weights are small, so their square root is shown.
    const colour = (row, column) => [235, 120, 20, 255 * share(row, column) ** (labelled ? 1 : 0.5)];
    const canvas = heatMap(rows.length, columns.length, `width: ${size * columns.length}px; height: ${size * rows.length}px`, colour);
    const labels = (tokens, kind) => element("div", { class: kind }, labelled ? tokens.map((token) => element("bdi", {}, token)) : []);
    const link = element("a", { class: "head", "aria-label": step, ...linkIfShown(step, 0, 0) });
    link.append(element("span"), `head ${number}`, labels(rows, "labels"), canvas, element("span"), labels(columns, "labels across"));
    canvas.addEventListener("pointermove", (event) => {
      const [row, column] = [[event.offsetY, rows], [event.offsetX, columns]].map(([x, all]) => Math.max(0, Math.min(Math.floor(x / size), all.length - 1)));
      readout.replaceChildren(element("bdi", {}, rows[row]), ` gives ${Math.round(100 * share(row, column))}% of its attention to `, element("bdi", {}, columns[column]));
      if (link.href) link.href = linkTo({ name: step }, row, column);
    });
    return link;
  }
  const drawLayer = (layer) =>
    element("div", {}, element("h4", {}, layer.title), element("div", { class: "heads" }, layer.heads.map((head, n) => drawHead(layer, head, n))));
  byId("attention").append(element("div", { class: "layers" }, layers.map(drawLayer)), readout);
}

function drawPositions({ kind, read, values }) {
  const about = {
    sinusoidal: "Waves of falling frequency, added to the embeddings.",
    rotary: "The sines and cosines of the angles that turn queries and keys.",
    learned: "A learned row for each position, added to the embeddings.",
  };
  const [count, width] = [values.length, values[0].length];
  const largest = values.flat().reduce((most, value) => Math.max(most, Math.abs(value)), 0) || 1;
  const x = (position) => (300 * (position + 0.5)) / count;
  const plot = element("svg:svg", { viewBox: "0 0 300 130", role: "img", "aria-label": "Some columns of the position code" });
  plot.append(element("svg:rect", { y: 16, width: x(Math.min(read, count) - 0.5), height: 98, fill: "var(--rule)", opacity: 0.6 }));
  const spread = kind === "rotary" ? width / 4 : width; // the slowest waves are nearly flat
  [...new Set([0, 1, 2, 3].map((n) => Math.floor((n * Math.max(spread, Math.min(width, 4))) / 4)))].forEach((column, n) => {
    const points = values.map((row, position) => [x(position), 65 - (46 * row[column]) / largest]);
    plot.append(element("svg:polyline", { points: points.join(" "), fill: "none", stroke: `var(--colour${n})`, "stroke-width": 1.4 }));
    plot.append(element("svg:text", { x: 75 * n, y: 10, style: `fill: var(--colour${n})` }, `column ${column + 1}`));
  });
  plot.append(element("svg:text", { class: "axis", y: 126 }, "position 0"));
  plot.append(element("svg:text", { class: "axis", x: 300, y: 126, "text-anchor": "end" }, String(count - 1)));
  const colour = (column, position) => [...(values[position][column] < 0 ? [60, 135, 230] : [235, 120, 20]), (255 * Math.abs(values[position][column])) / largest];
  byId("positions").firstChild.append(`${about[kind]} This text has the shaded positions. The strip shows every column.`);
  byId("positions").append(plot, heatMap(width, count, "width: 100%; height: 72px", colour));
}

function drawEmbeddings({ step, stack, tokens, kept }, _, all) {
  const scale = (key, low, high) => {
    const [least, most] = [Math.min, Math.max].map((extreme) => extreme(...tokens.map((token) => token[key])));
    return (token) => low + ((high - low) * (token[key] - least)) / (most - least || 1);
  };
  const [x, y, taken] = [scale("x", 24, 276), scale("y", 192, 18), []];
  const plot = element("svg:svg", { viewBox: "0 0 300 204" });
  for (const token of tokens) {
    const fill = token.read ? "var(--accent)" : "var(--faint)";
    const link = element("svg:a", { tabindex: -1, opacity: token.read || tokens.length < 30 ? 1 : 0.45, ...linkIfShown(step, token.id, 0) });
    link.append(element("svg:title", {}, token.token), element("svg:circle", { cx: x(token), cy: y(token), r: token.read ? 3 : 1.8, fill }));
    const half = 3.4 * token.token.length + 2;
    if (!taken.some(([left, top, room]) => Math.abs(left - x(token)) < room + half && Math.abs(top - y(token)) < 12)) {
      taken.push([x(token), y(token), half]);
      link.append(element("svg:text", { x: x(token), y: y(token) - 5, "text-anchor": "middle", style: `fill: ${fill}` }, token.token));
    }
    plot.prepend(link);
  }
  const title = element("h3", {}, all.length > 1 ? `Embeddings: ${stack}` : "Embeddings");
  const about = `Seen along the two directions that hold most of their spread (${Math.round(100 * kept)}%). This text's tokens are in colour.`;
  byId("positions").parentNode.append(element("figure", { class: "embeddings" }, element("figcaption", {}, title, about), plot));
}

drawNextTokens(data.pictures.next);
drawAttention(data.pictures.attention);
drawPositions(data.pictures.positions);
data.pictures.embeddings.forEach(drawEmbeddings);
