// Train: the form for a new run, or with run=NAME in the address, that run's page.
import { element, fill } from "../dom.js";
import { mountForm } from "./train/form.js";
import { mountRun } from "./train/run.js";

/** @param {HTMLElement} root */
export function mount(root) {
  const formPage = element("main", { class: "page train" });
  const runPage = element("main", { class: "page train" });
  fill(root, formPage, runPage);
  const form = mountForm(formPage);
  const run = mountRun(runPage);
  return {
    /** @param {Place} place */
    show(place) {
      if (runPage.hidden === Boolean(place.run)) scrollTo(0, 0);
      formPage.hidden = Boolean(place.run);
      runPage.hidden = !place.run;
      (place.run ? form : run).hide();
      (place.run ? run : form).show(place);
    },
    hide() {
      form.hide();
      run.hide();
    },
  };
}
