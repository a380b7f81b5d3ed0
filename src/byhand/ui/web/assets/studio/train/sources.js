// The first step of a new run: a file, pasted text, a task or an example.
import { element, fill, messageOf } from "../../dom.js";
import { upload } from "../api.js";
import { field, kept, problemLine, segments } from "../controls.js";

const KINDS = { file: "A file", paste: "Paste text", task: "A task", example: "Examples" };
/** @type {Record<string, [title: string, prompt: string, answer: string, sizeSetting: string]>} */
const TASKS = {
  addition: ["Add", "12+345=", "357", "digits"],
  subtraction: ["Subtract", "407-98=", "309", "digits"],
  multiplication: ["Multiply", "12*34=", "408", "digits"],
  modular: ["Add on a clock", "100+20=", "7", "modulus"],
  reverse: ["Reverse", "stressed=", "desserts", "length"],
  sort: ["Sort", "3a1c2=", "123ac", "length"],
  copy: ["Copy", "echo=", "echo", "length"],
};
/** @type {Record<string, [label: string, usual: number]>} */
const SIZES = { digits: ["Digits", 3], modulus: ["Modulus", 113], length: ["Length", 8] };
const EXAMPLES = {
  shakespeare: ["Shakespeare", "A million characters of the plays. Downloads 1 MB."],
  multi30k: [
    "English to German",
    "Multi30k: 29,000 image captions, for non-commercial use. Downloads 1 MB.",
  ],
  tinyllm: ["tinyllm", "Six short lines, for a model that can be worked out by hand."],
  dog: ["dog", "The smallest translator, from English to German."],
};

/** @param {Place} order */
export const sourceOf = (order) => order.files ?? order.task ?? order.example;

// `choose(settings)` replaces the source, and `change(settings)` adjusts it.
/** @param {{ choose: (source: Place) => void, change: ChangeSettings }} actions */
export function mountSources({ choose, change }) {
  /** @type {Pick<Holdings, "files" | "upload_limit">} */
  let holdings = { files: [], upload_limit: Infinity };
  /** @type {Place} */
  let order = {};
  const problem = problemLine();
  const tabs = segments("What to train on", KINDS, open);

  const input = element("input", {
    type: "file",
    multiple: "",
    onchange: ({ target }) => take([...(target.files ?? [])]),
  });
  const invitation = element("b", {}, "Drop a file here, or choose one");
  const formats = element(
    "small",
    {},
    "A book, code, a list of names, or a table of sentence pairs: text, CSV, JSON, Excel.",
  );
  const limit = element("small");
  const drop = element("label", { class: "drop" }, input, invitation, formats, limit);
  const earlier = element("div", { class: "chips" });

  const text = element("textarea", {
    rows: 9,
    dir: "auto",
    "aria-label": "Text to train on",
    placeholder:
      "Paste a story, a song, some code, or a list with one item on each line. More is better: ten pages are a start.",
    oninput: typed,
  });
  const read = element(
    "button",
    {
      type: "button",
      class: "primary",
      onclick: () => take([new File([text.value], "pasted.txt")]),
    },
    "Read this text",
  );
  text.value = kept.get("pasted") ?? "";
  read.disabled = !text.value.trim();

  /** @param {string} key @param {string} value @param {...Child} content */
  const tile = (key, value, ...content) =>
    element(
      "button",
      { type: "button", class: "tile", name: key, value, onclick: () => choose({ [key]: value }) },
      content,
    );
  const tasks = Object.entries(TASKS).map(([name, [title, prompt, answer]]) =>
    tile(
      "task",
      name,
      element("b", {}, title),
      element("code", {}, prompt, element("em", {}, answer)),
    ),
  );
  const examples = Object.entries(EXAMPLES).map(([name, [title, about]]) =>
    tile("example", name, element("b", {}, title), element("small", {}, about)),
  );
  const sizes = Object.entries(SIZES).map(([name, [label, usual]]) =>
    field({
      name,
      label,
      hint: `--${name}`,
      type: "number",
      min: 1,
      placeholder: usual,
      oninput: ({ target }) => change({ [name]: target.value }),
    }),
  );

  const panes = {
    file: element("div", {}, drop, earlier),
    paste: element("div", {}, text, read),
    task: element(
      "div",
      {},
      element(
        "p",
        { class: "hint" },
        "It trains on some examples, and is tested on others that it never saw.",
      ),
      element("div", { class: "tiles" }, tasks),
      element(
        "div",
        { class: "fields" },
        sizes.map(({ node }) => node),
      ),
    ),
    example: element("div", { class: "tiles wide" }, examples),
  };
  const node = element("div", { class: "sources" }, tabs.node, Object.values(panes), problem);
  open("file");

  /** @param {string} kind */
  function open(kind) {
    tabs.press(kind);
    fill(problem);
    for (const [name, pane] of Object.entries(panes)) pane.hidden = name !== kind;
  }

  function typed() {
    kept.set("pasted", text.value);
    read.disabled = !text.value.trim();
  }

  let turn = 0;

  /** @param {File[]} files */
  async function take(files) {
    if (!files.length) return;
    const mine = ++turn;
    const before = sourceOf(order);
    const names = [];
    fill(problem);
    try {
      for (const file of files) {
        // The server refuses it too, but a browser would first send it all.
        if (file.size > holdings.upload_limit)
          throw new Error(
            `${file.name} is over ${holdings.upload_limit / 1e6} MB, the limit for an upload. “byhand train” in a terminal has none.`,
          );
        fill(invitation, element("span", { class: "busy" }, `Copying ${file.name}`));
        await file
          .slice(0, 1)
          .arrayBuffer()
          .catch(() =>
            Promise.reject(
              new Error(
                `${file.name} cannot be read. If it is a folder, drop the files that are in it.`,
              ),
            ),
          );
        names.push((await upload("train/upload", file)).name);
      }
      holdings.files = [...new Set([...names, ...holdings.files])];
      if (mine === turn && sourceOf(order) === before)
        choose({ files: [...new Set(names)].join("/") });
    } catch (error) {
      fill(problem, messageOf(error));
    }
    input.value = "";
    fill(invitation, "Drop a file here, or choose one");
  }

  function listFiles() {
    const chosen = order.files?.split("/") ?? [];
    /** @param {string} name */
    const chip = (name) =>
      element(
        "button",
        {
          type: "button",
          value: name,
          "aria-pressed": `${chosen.includes(name)}`,
          onclick: () => choose({ files: name }),
        },
        name,
      );
    const names = [...new Set([...holdings.files.slice(0, 12), ...chosen])];
    const buttons = () => [...earlier.querySelectorAll("button")];
    const focused = buttons().find((button) => button === document.activeElement)?.value;
    fill(earlier, names.length > 0 && element("small", {}, "In the workspace"), names.map(chip));
    buttons()
      .find(({ value }) => value === focused)
      ?.focus();
  }

  return {
    node,
    drop,
    /** @param {File[]} files */
    take(files) {
      open("file");
      take(files);
    },
    /** @param {Holdings} given */
    hold(given) {
      holdings = given;
      fill(limit, `Up to ${holdings.upload_limit / 1e6} MB. It stays on this computer.`);
      listFiles();
    },
    /** @param {Place} given */
    show(given) {
      order = given;
      if (order.task) open("task");
      else if (order.example) open("example");
      for (const button of [...tasks, ...examples])
        button.ariaPressed = String(order[button.name] === button.value);
      for (const { node, control } of sizes) {
        node.hidden = control.name !== TASKS[order.task ?? ""]?.[3];
        if (control !== document.activeElement) control.value = order[control.name] ?? "";
      }
      listFiles();
    },
  };
}
