// Each tab is a module in this folder that exports mount(root). That is called once, and returns
// { show(place, model), hide() }. `show` is called whenever the address changes, with the facts of
// the chosen model. `hide` may be left out. A tab's `styles` apply only while it is shown.

/** @type {TabEntry[]} */
export const TABS = [
  {
    name: "explore",
    title: "Explore",
    styles: ["pictures.css", "explore/table.css", "explore/flow.css", "explore/explore.css"],
  },
  {
    name: "train",
    title: "Train",
    styles: ["pictures.css", "vendor/uplot/uPlot.min.css", "report/report.css", "studio/train.css"],
    needsNoModel: true,
  },
  { name: "use", title: "Use", styles: ["pictures.css", "studio/use.css"] },
  { name: "patch", title: "Patch", styles: ["studio/patch.css"] },
  { name: "practice", title: "Practice", styles: ["explore/table.css", "studio/practice.css"] },
];
