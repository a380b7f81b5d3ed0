// A sublayer, or any other section: its steps in order, each as a small picture.
import { element, last, present } from "../dom.js";
import { figure } from "../numbers.js";
import { breakable, shapeOf, shortName } from "./scene.js";
import { drawThumbnail } from "./table.js";

const THUMBNAIL = 12; // cells a side

// The steps of a section, with those of one head only.
/** @param {Section} section @param {number} head */
export const stepsOfHead = (section, head) =>
  section.steps.filter((step) => step.head === null || step.head === head);
/** @param {Section} section */
export const headsOf = (section) =>
  [...new Set(section.steps.map(({ head }) => head))].filter((head) => head !== null);

// Runs of steps that do one job together.
/** @param {Step[]} steps */
function groupsOf(steps) {
  /** @type {{ title: string, steps: Step[] }[]} */
  const groups = [];
  for (const step of steps) {
    const own = last(step.name.split(".via."));
    let title = "";
    if (step.head !== null) title = "head";
    else if (step.section.phase === "forward" && step.section.layer !== null) {
      if (/\.norm(\.|$)/.test(own)) title = "Normalise";
      else if (own.endsWith(".residual")) title = "Add to the input";
      else if (/\.(queries|keys|values)/.test(own)) title = "Queries, keys and values";
      else if (groups.some((group) => group.title === "head")) title = "Join the heads";
      else if (step.section.sublayer === "feed_forward")
        title = /\.output/.test(own) ? "Project back" : "Widen, and activate";
    }
    if (groups.at(-1)?.title !== title) groups.push({ title, steps: [] });
    last(groups).steps.push(step);
  }
  return groups;
}

/** @param {Explorer} explorer */
export async function partView(explorer) {
  const { scene, link, router } = explorer;
  const section = present(explorer.where.section);
  const heads = headsOf(section);
  const head = heads.find((number) => String(number) === router.place.head) ?? heads[0];
  const steps = stepsOfHead(section, head);
  const summaries = await scene.summaries(steps, THUMBNAIL);

  /** @param {Step} step */
  function tile(step) {
    const summary = summaries[steps.indexOf(step)];
    const change = scene.changes?.[step.name];
    const picture =
      summary && !step.vocabulary
        ? drawThumbnail(scene, summary.block)
        : element("small", {}, summary ? "ids" : "not on this page");
    return element(
      "a",
      {
        class: `tile ${step.kind === "parameter" ? "weights" : ""}`,
        href: link(step.name),
        "data-at": step.name,
      },
      element("span", { class: "thumbnail" }, picture),
      element(
        "span",
        {},
        element("b", {}, breakable(shortName(step))),
        element("small", {}, shapeOf(step), step.kind === "parameter" && " weights"),
        change !== undefined &&
          element("small", { class: "moved" }, `moved by up to ${figure(change, 3)}`),
      ),
      summary?.equation && element("span", { class: "equation" }, summary.equation),
      element("small", { class: "about" }, step.about),
    );
  }

  /** @param {string} title */
  function heading(title) {
    if (title !== "head") return title && element("h3", {}, title);
    /** @param {number} number */
    const tab = (number) =>
      element(
        "button",
        {
          "aria-pressed": String(number === head),
          "data-key": `head ${number}`,
          onclick: () => explorer.amend({ head: number }),
        },
        heads.length > 4 ? number : `head ${number}`,
      );
    const printed = element(
      "a",
      { href: link(`part-${section.name}`, { head, walkthrough: 1 }) },
      `Walk through head ${head}`,
    );
    return element(
      "div",
      { class: "controls" },
      element("h3", {}, "Inside one head"),
      element("div", { class: "tabs", "data-scroll": "heads" }, heads.map(tab)),
      explorer.poke.zeroButton(section, head),
      printed,
    );
  }

  const sections = [...scene.sections.values()];
  /** @param {number} offset @param {string} text */
  const neighbour = (offset, text) => {
    const other = sections[sections.indexOf(section) + offset];
    return (
      other &&
      element(
        "a",
        { class: "button quiet", href: link(`part-${other.name}`), title: other.title },
        text,
      )
    );
  };
  const [optimizer, lr] = scene.data.update || [];
  const take =
    explorer.host.canLearn(scene) &&
    element(
      "button",
      { "data-key": "take", onclick: () => explorer.poke.learn(1, optimizer, lr) },
      "Take this step",
    );
  const after =
    scene.steps.has("after.loss") &&
    element("a", { href: link("after.loss@1,1") }, "See the loss after it.");
  return [
    element(
      "header",
      {},
      element("h2", {}, section.title),
      neighbour(-1, "‹ Before"),
      neighbour(1, "Next ›"),
    ),
    section.phase === "update" &&
      element(
        "p",
        { class: "lead" },
        `${optimizer === "sgd" ? "One SGD" : "Adam's first"} step at learning rate ${lr} would give these new weights. `,
        after,
        " ",
        take,
      ),
    groupsOf(steps).map(({ title, steps: some }) =>
      element(
        "section",
        { class: "group" },
        heading(title),
        element("div", { class: "tiles" }, some.map(tile)),
      ),
    ),
  ];
}
