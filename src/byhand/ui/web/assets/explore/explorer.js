// Explore's frame. It follows the address, and draws the level that the address names.
//
// A host gives it scenes: saved.js from a page's own data, and studio/explore.js from the server.
import { closest, element, fill, hideTip, last, messageOf, present } from "../dom.js";
import { titleOf } from "./flow.js";
import { layerView, modelView } from "./overview.js";
import { partView } from "./part.js";
import { layerAddress, layerTitle, locate } from "./places.js";
import { Poke } from "./poke.js";
import { shortName } from "./scene.js";
import { searchBox } from "./search.js";
import { neighbourOf, stepView } from "./step.js";
import { Tour } from "./tour.js";
import { walkthroughView } from "./walkthrough.js";

const VIEWS = {
  model: modelView,
  layer: layerView,
  part: partView,
  step: stepView,
  missing: missingView,
};

export class Explorer {
  /** @type {Scene | null} */
  opened = null;
  /** @type {Where} */
  where = { level: "model", phase: "forward" };
  /** @type {Map<string, { node: HTMLElement, answer?: unknown }>} */
  slots = new Map();
  /** @type {(() => unknown)[]} */
  afterwards = [];
  /** @type {{ scroll: number | null } | null} */
  arrival = null; // at a new place, which is yet to be drawn
  latestRefresh = 0;
  width = 0;
  wantsChange = false;

  /** @param {HTMLElement} root @param {Host} host @param {Router} router */
  constructor(root, host, router) {
    this.root = root;
    this.host = host;
    this.router = router;
    this.link = router.link;
    this.poke = new Poke(this);
    this.tour = new Tour(this);
    this.trail = element("nav", { class: "trail", "aria-label": "Where you are" });
    this.phases = element("nav", { class: "tabs phases", "aria-label": "Pass" });
    this.walkthrough = element("a", {
      class: "button quiet",
      title: "Every step here, with a cell of each worked out, for reading or printing",
    });
    this.search = searchBox(this);
    this.error = element("p", { class: "notice error", role: "alert" });
    this.remarks = element("div", { class: "remarks" });
    this.view = element("div", { class: "view", tabindex: -1 });
    this.tools = element(
      "div",
      { class: "tools", hidden: "" },
      this.trail,
      element(
        "div",
        { class: "controls" },
        this.phases,
        this.walkthrough,
        this.search,
        this.poke.button,
        this.tour.button,
      ),
    );
    root.classList.add("explore");
    fill(
      root,
      host.heading,
      this.error,
      this.remarks,
      this.tools,
      this.poke.node,
      this.view,
      this.tour.node,
    );
    router.onChange = (how) => this.refresh(how);
    this.listen();
  }

  // Nothing is drawn until a scene has been opened, so the views can count on one.
  /** @returns {Scene} */
  get scene() {
    return present(this.opened);
  }

  get position() {
    const size = this.scene.tokens?.size ?? 1;
    const wanted = Number(this.router.place.position ?? NaN);
    if (Number.isInteger(wanted) && wanted >= 0 && wanted < size) return wanted;
    const { asking } = this.scene.data;
    // A translator's first row has only itself to look at, which teaches little.
    return asking === 0 && this.scene.steps.has("encoder.tokens")
      ? Math.min(1, size - 1)
      : (asking + size) % size;
  }

  get showsChange() {
    return this.wantsChange && Boolean(this.scene.changes);
  }

  // Whether a step of the backward pass or the update is here, or can be fetched.
  /** @param {string} name */
  canReach = (name) => this.scene.steps.has(name) || Boolean(this.host.canFetchMore?.(this.scene));

  /** @param {unknown} error */
  complain = (error) => {
    this.error.textContent = messageOf(error);
    const isRefusal = error instanceof Error && error.constructor === Error && error.message;
    if (!isRefusal) console.error(error);
  };

  // Draw the present place. It gives false if the host refused it. A later call always wins.
  /** @param {{ isNew?: boolean, scroll?: number | null, focus?: string | null }} how */
  async refresh({ isNew = false, scroll = null, focus = null } = {}) {
    const mine = ++this.latestRefresh;
    if (isNew) this.arrival = { scroll }; // it waits for whichever call gets to draw
    this.root.ariaBusy = "true";
    try {
      const scene = await this.host.open(this.router.place, this.poke);
      if (mine !== this.latestRefresh) return true;
      this.opened = scene;
      this.where = locate(this.scene, this.router.place.at);
      this.width = this.view.clientWidth;
      this.afterwards = [];
      const { level } = this.where;
      const isLesson = this.scene.data.lesson && level === "model";
      const isWalkthrough = (this.router.place.walkthrough || isLesson) && level !== "missing";
      const content = await (isWalkthrough ? walkthroughView : VIEWS[level])(this);
      if (mine !== this.latestRefresh) return true;
      this.show(content, focus);
    } catch (error) {
      if (mine === this.latestRefresh) {
        this.complain(error);
        // A stale view shows another text than the one that is typed.
        this.view.inert = Boolean(this.host.isStale?.(this.router.place));
        if (this.host.scene === null) fill(this.view); // it would say “Reading…” for ever
        this.poke.draw();
      }
      return false;
    } finally {
      if (mine === this.latestRefresh) this.root.ariaBusy = "false";
    }
    return true;
  }

  /** @param {Child} content @param {string | null} focus */
  show(content, focus) {
    const { view, arrival } = this;
    const focused = view.contains(document.activeElement) ? document.activeElement : null;
    const key = focus ?? (focused && (focused.getAttribute("data-key") ?? "cell"));
    const scrolls = new Map(
      [...view.querySelectorAll("[data-scroll]")].map((node) => [
        node.getAttribute("data-scroll"),
        { left: node.scrollLeft, top: node.scrollTop },
      ]),
    );
    this.arrival = null;
    this.error.textContent = "";
    view.inert = false;
    hideTip();
    fill(view, content);
    fill(
      this.remarks,
      this.host.remarks(this.scene, this).map((remark) => element("p", {}, remark)),
    );
    this.drawTools();
    this.poke.draw();
    for (const node of view.querySelectorAll("[data-scroll]")) {
      const scroll = scrolls.get(node.getAttribute("data-scroll"));
      if (scroll?.left || scroll?.top) node.scrollTo(scroll);
    }
    for (const act of this.afterwards) act();
    /** @type {NodeListOf<HTMLElement | SVGElement>} */
    const focusable = view.querySelectorAll("[data-key]:not([disabled])");
    /** @param {string | null} wanted */
    const keyed = (wanted) => [...focusable].find((node) => node.dataset.key === wanted);
    if (!arrival) keyed(key)?.focus({ preventScroll: true });
    else this.arrive(arrival.scroll, keyed("cell"));
    this.tour.draw(Boolean(arrival));
  }

  // At a new place, the page shows its beginning and the keyboard goes on from there.
  /** @param {number | null} scroll @param {HTMLElement | SVGElement} [cell] */
  arrive(scroll, cell) {
    const top = this.view.getBoundingClientRect().top - this.tools.offsetHeight - 80;
    if (scroll !== null) scrollTo(0, scroll);
    else if (top < 0) scrollBy(0, top);
    const isTyping = this.host.heading.contains(document.activeElement);
    if (!isTyping && (this.hasArrived || this.where.cell))
      (cell ?? this.view).focus({ preventScroll: true });
    if (this.where.cell) cell?.scrollIntoView({ block: "nearest", inline: "nearest" });
    this.hasArrived = true;
  }

  /** @param {() => unknown} act */
  whenShown(act) {
    this.afterwards.push(act);
  }

  // A node that keeps what it showed until there is something newer, so that nothing flickers.
  /** @param {string} name */
  slot(name) {
    const slot = this.slots.get(name) ?? { node: element("div", { class: `slot ${name}-slot` }) };
    this.slots.set(name, slot);
    return slot;
  }

  // Draw an answer into a slot when it comes, unless a newer one has been asked for by then.
  /**
   * @template T @param {string} name @param {T | Promise<T>} answer
   * @param {(answer: T) => Child} draw
   */
  later(name, answer, draw) {
    const slot = this.slot(name);
    /** @param {() => Child} content */
    const settle = (content) => {
      if (slot.answer !== answer) return;
      fill(slot.node, content());
      slot.node.ariaBusy = "false";
    };
    slot.answer = answer;
    slot.node.ariaBusy = "true";
    if (answer instanceof Promise) {
      answer.then(
        (found) => settle(() => draw(found)),
        (error) => settle(() => element("p", { class: "notice" }, error.message)),
      );
    } else settle(() => draw(answer));
    return slot.node;
  }

  // Changes to the address that the view shows already.
  /** @param {Changes} changes */
  note(changes) {
    this.router.amend(changes);
    this.where = locate(this.scene, this.router.place.at);
    this.drawTools();
  }

  /** @param {Changes} changes @param {string | null} focus */
  amend(changes, focus = null) {
    this.router.amend(changes);
    return this.refresh({ focus });
  }

  /** @param {number} position @param {string} [focus] */
  choose = (position, focus) => this.amend({ position, token: null }, focus);

  /** @param {Changes} changes */
  type(changes) {
    const at = this.router.place.at?.split("@")[0]; // another text has other cells
    return this.amend({
      ...this.host.typed?.(),
      ids: null,
      ...changes,
      at,
      position: null,
      token: null,
    });
  }

  changeSwitch() {
    /** @param {string} text @param {boolean} wanted */
    const choice = (text, wanted) => {
      const onclick = () => {
        this.wantsChange = wanted;
        this.refresh();
      };
      return element(
        "button",
        { "aria-pressed": String(this.wantsChange === wanted), "data-key": text, onclick },
        text,
      );
    };
    return element("span", { class: "tabs" }, choice("Values", false), choice("Change", true));
  }

  // The places from the whole model down to this one, each as [title, address].
  get breadcrumbs() {
    const { link, scene } = this;
    const { level, phase, stack, layer, section, step, cell } = this.where;
    const isInLayer = layer !== null && layer !== undefined && phase !== "update";
    const isBackward = phase === "grad" && level !== "missing" && !scene.data.lesson;
    const crumbs = [
      [scene.data.lesson ? "The lesson" : "Whole model", link(isBackward ? "backward" : "")],
    ];
    if (isInLayer) {
      const isOneStack = scene.parts.every((part) => part.section.stack === stack);
      const title = isOneStack ? `Layer ${layer}` : layerTitle(this.where);
      crumbs.push([title, link(layerAddress(this.where, phase))]);
    }
    if (section) {
      const title = isInLayer
        ? titleOf(section)
        : section.title.replace(/^Backward: (.)/, (_, first) => first.toUpperCase());
      crumbs.push([title, link(`part-${section.name}`, { head: step?.head })]);
    }
    if (step) {
      const head = step.head === null ? "" : `head ${step.head} `;
      crumbs.push([head + shortName(step), link(step.name)]);
    }
    if (cell) crumbs.push([`${cell[0] + 1}, ${cell[1] + 1}`, link(this.router.place.at)]);
    return crumbs;
  }

  drawTools() {
    const { where, link, scene, breadcrumbs } = this;
    const { place } = this.router;
    this.tools.hidden = false;
    fill(
      this.trail,
      breadcrumbs.map(([title, href], n) =>
        element("a", { href, "aria-current": n === breadcrumbs.length - 1 && "location" }, title),
      ),
    );
    if (breadcrumbs.length > 2) this.trail.scrollLeft = this.trail.scrollWidth;
    // Each pass opens at the same layer or sublayer, as far as it has one.
    const scope = where.phase !== "update" && where.section?.name.replace(/^grad\./, "");
    /** @param {Phase} phase */
    const counterpart = (phase) => {
      const prefix = phase === "grad" ? "grad." : "";
      if (scope && (scene.sections.has(prefix + scope) || !scene.sections.has("grad.output")))
        return `part-${prefix}${scope}`;
      if (where.level === "layer") return layerAddress(where, phase);
      return phase === "grad" ? "backward" : "";
    };
    /** @param {string} title @param {Phase} phase @param {string} at */
    const tab = (title, phase, at) =>
      element("a", { href: link(at), "aria-current": where.phase === phase && "true" }, title);
    fill(
      this.phases,
      tab("Forward", "forward", counterpart("forward")),
      tab("Backward", "grad", counterpart("grad")),
      tab("Update", "update", "part-update"),
    );
    this.phases.hidden = !this.canReach("grad.logits") || Boolean(scene.data.lesson);
    this.walkthrough.textContent = place.walkthrough ? "Close walkthrough" : "Walkthrough";
    this.walkthrough.href = link(place.at, {
      walkthrough: place.walkthrough ? null : 1,
      head: place.walkthrough ? place.head : null,
    });
    this.walkthrough.hidden = Boolean(scene.data.lesson) || where.level === "missing";
  }

  listen() {
    this.root.addEventListener("click", (event) => {
      const link = closest(event, "a[href]");
      if (
        !link ||
        link.hasAttribute("data-leaves") ||
        event.ctrlKey ||
        event.metaKey ||
        event.shiftKey
      )
        return;
      event.preventDefault();
      this.router.follow(present(link.getAttribute("href")));
    });
    document.addEventListener("keydown", (event) => this.onKey(event));
    new ResizeObserver(() => {
      const drawsToFit =
        ["model", "layer"].includes(this.where.level) && !this.router.place.walkthrough;
      const isResized = this.view.clientWidth && Math.abs(this.view.clientWidth - this.width) > 1;
      if (this.opened && drawsToFit && isResized) requestAnimationFrame(() => this.refresh());
    }).observe(this.view);
  }

  /** @param {KeyboardEvent} event */
  onKey(event) {
    if (!this.opened || !this.root.offsetParent || event.defaultPrevented || event.altKey) return;
    if (closest(event, "input, textarea, select, dialog")) return;
    const { scene, where, router, poke } = this;
    /** @param {number} offset */
    const go = (offset) => {
      const step = where.step
        ? neighbourOf(scene, where.step, offset)
        : (where.section?.steps ?? scene.walk()).find((each) => scene.has(each));
      if (step) router.follow(this.link(step.name));
    };
    const up = () => {
      const above = this.breadcrumbs.slice(0, -1);
      if (above.length) router.follow(last(above)[1]);
    };
    /** @type {Record<string, () => unknown>} */
    const commands = { z: () => poke.undo(), Z: () => poke.redo() };
    /** @type {Record<string, () => unknown>} */
    const keys = {
      n: () => go(1),
      p: () => go(-1),
      "/": () => this.search.querySelector("input")?.focus(),
      Escape: () => (router.place.tour ? this.amend({ tour: null }) : up()),
    };
    const act = (event.ctrlKey || event.metaKey ? commands : keys)[event.key];
    if (!act) return;
    event.preventDefault();
    act();
  }
}

/** @param {Explorer} explorer */
function missingView({ router, link, scene, where }) {
  const why =
    where.phase !== "forward" && !scene.sections.has("grad.output")
      ? " This page has no backward pass: save one with --backward."
      : "";
  return element(
    "p",
    { class: "notice", role: "alert" },
    "There is no ",
    element("code", {}, router.place.at),
    ` here.${why} `,
    element("a", { href: link("") }, "See the whole model."),
  );
}
