// Train: the form for a new run, or with run=NAME in the address, that run's page.
import { element, fill } from "../dom.js";
import { mountForm } from "./train/form.js";
import { mountRun } from "./train/run.js";

/** @param {HTMLElement} root */
export function mount(root) {
  const [formPage, runPage] = [element("main", { class: "page train" }), element("main", { class: "page train" })];
  fill(root, formPage, runPage);
  const [form, run] = [mountForm(formPage), mountRun(runPage)];
  return {
    /** @param {Place} place */
    show(place) {
      if (runPage.hidden === Boolean(place.run)) scrollTo(0, 0);
      [formPage.hidden, runPage.hidden] = [Boolean(place.run), !place.run];
      (place.run ? form : run).hide();
      (place.run ? run : form).show(place);
    },
    hide() {
      form.hide();
      run.hide();
    },
  };
}
