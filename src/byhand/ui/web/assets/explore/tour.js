// The card that leads through a tour. The number of the stop is part of the address.
import { element, fill } from "../dom.js";
import { phaseOf } from "./places.js";
import { TOURS } from "./tours.js";

export class Tour {
  /** @type {TourStop | null} */
  drawn = null;

  /** @param {Explorer} explorer */
  constructor(explorer) {
    this.explorer = explorer;
    this.button = element("a", { class: "button" }, "Tour");
    this.node = element("aside", {
      class: "tour",
      "aria-label": "Tour",
      "aria-live": "polite",
      hidden: "",
    });
  }

  // Those that this page has the steps for.
  /** @returns {TourStop[]} */
  get stops() {
    const { scene, host } = this.explorer;
    /** @param {TourStop} stop */
    const isHere = ({ at = "", poke }) => {
      if (poke) return host.canLearn(scene);
      if (phaseOf(at) === "grad") return this.explorer.canReach("grad.logits");
      return !at || at.startsWith("layer-") || scene.has(scene.steps.get(at.split("@")[0]));
    };
    const stops = TOURS.get(host.tourName(scene) ?? "")?.filter(isHere) ?? [];
    return stops.length > 5 ? stops : [];
  }

  // A tour is about the model's own example, so it leaves any other text.
  /** @param {number} number @returns {string} */
  link(number) {
    return this.explorer.link(this.stops[number - 1].at, {
      tour: number,
      text: null,
      target: null,
      ids: null,
      position: null,
    });
  }

  /** @param {boolean} isNew */
  draw(isNew) {
    const { explorer, stops } = this;
    const number = Number(explorer.router.place.tour);
    const stop = stops[number - 1];
    for (const node of explorer.root.querySelectorAll(".looked-at"))
      node.classList.remove("looked-at");
    this.button.hidden = !stops.length;
    if (stops.length) this.button.href = this.link(1);
    this.node.hidden = !stop;
    explorer.root.classList.toggle("touring", Boolean(stop));
    if (!stop) return;
    if (stop.poke && isNew) explorer.poke.open();
    const subject = explorer.root.querySelector(stop.look);
    subject?.classList.add("looked-at");
    if (this.drawn === stop && !isNew) return;
    this.drawn = stop;
    /** @param {string} text @param {Attributes} attributes */
    const end = (text, attributes) =>
      element("button", { onclick: () => explorer.amend({ tour: null }), ...attributes }, text);
    const next =
      number < stops.length
        ? element("a", { class: "button primary", href: this.link(number + 1) }, "Next")
        : end("Done", { class: "primary" });
    fill(
      this.node,
      element("h3", {}, stop.title),
      element("p", {}, stop.say),
      element(
        "div",
        { class: "controls" },
        element("small", {}, `${number} of ${stops.length}`),
        end("End the tour", { class: "quiet" }),
        number > 1 && element("a", { class: "button", href: this.link(number - 1) }, "Back"),
        next,
      ),
    );
    if (!isNew) return;
    subject?.scrollIntoView({ block: "nearest" });
    next.focus({ preventScroll: true });
  }
}
