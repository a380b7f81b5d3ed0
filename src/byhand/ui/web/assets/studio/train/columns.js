// Which of a table's columns to read. The address holds their names, or else their numbers.
import { element, fill } from "../../dom.js";
import { place } from "../address.js";

const ROLES = { field: "text", source: "input", target: "output" };
const roles = Object.keys(ROLES);

// The roles, as settings of `train`.
/** @param {Place} order */
export function columnsOf({ field, source, target }) {
  if (source && target) return { columns: `${source},${target}` };
  return field ? { field } : {};
}

/** @param {ChangeSettings} change */
export function mountColumns(change) {
  const list = element("ul");
  const header = element("input", { type: "checkbox", name: "header", onchange: setHeader });
  const headerLabel = element("label", {}, header, " The first row is a header");
  const node = element(
    "details",
    { class: "columns" },
    element("summary", {}, "Choose the columns"),
    list,
    headerLabel,
  );
  /** @type {NonNullable<Preview["table"]>} */
  let table = [];
  let hasHeader = true;
  let drawn = ""; // what the menus were made for

  // To name a cell of the first row is to tell the reader that the row is a header.
  /** @param {boolean} isHeader */
  const titlesWith = (isHeader) =>
    table.map(([name, cells]) => (isHeader && !hasHeader ? cells[0].trim() : name));
  /** @param {boolean} isHeader */
  function keysWith(isHeader) {
    const titles = titlesWith(isHeader);
    return titles.some((title) => !title || title.includes(","))
      ? titles.map((_, index) => `${index + 1}`)
      : titles;
  }

  /** @param {number} index @param {string} role */
  function assign(index, role) {
    const order = place();
    const key = keysWith(header.checked)[index];
    /** @param {string} other */
    const stays = (other) =>
      order[other] !== key && (!role || (other === "field") === (role === "field"));
    const settings = Object.fromEntries(
      roles.map((other) => [other, other === role ? key : stays(other) && order[other]]),
    );
    change({ ...settings, lines: settings.field && order.lines });
    draw();
  }

  function setHeader() {
    const order = place();
    const before = keysWith(!header.checked);
    const after = keysWith(header.checked);
    change({
      header: header.checked && "true",
      ...Object.fromEntries(roles.map((role) => [role, after[before.indexOf(order[role] ?? "")]])),
    });
    draw();
  }

  /** @param {string} title @param {number} index */
  function line(title, index) {
    const options = Object.entries({ "": "", ...ROLES }).map(([value, text]) =>
      element("option", { value }, text),
    );
    const menu = element(
      "select",
      {
        "aria-label": `Use of column ${title}`,
        onchange: ({ target }) => assign(index, target.value),
      },
      options,
    );
    const cells = table[index][1].slice(header.checked ? 1 : 0);
    return element(
      "li",
      {},
      element("bdi", {}, hasHeader || header.checked ? title : `Column ${title}`),
      element("small", { dir: "auto" }, cells.join(" · ")),
      menu,
    );
  }

  // The menus are made anew only for another table, so that an open one stays open.
  function draw() {
    const order = place();
    header.checked = Boolean(order.header);
    const keys = keysWith(header.checked);
    const design = JSON.stringify([table, header.checked]);
    if (design !== drawn) fill(list, titlesWith(header.checked).map(line));
    drawn = design;
    list.querySelectorAll("select").forEach((menu, index) => {
      menu.value = roles.find((role) => order[role] === keys[index]) ?? "";
      menu.options[0].text = roles.some((role) => order[role]) ? "skip" : "choose…";
    });
  }

  /** @param {Partial<Preview>} preview @param {boolean} isNeeded */
  function show(preview, isNeeded) {
    table = preview.table ?? [];
    hasHeader = preview.has_header ?? false;
    node.hidden = !table.length;
    headerLabel.hidden = hasHeader;
    node.open = table.length > 0 && (node.open || isNeeded || roles.some((role) => place()[role]));
    draw();
  }

  return { node, show };
}
