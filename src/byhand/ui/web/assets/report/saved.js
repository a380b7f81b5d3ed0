// The report as a saved page.
import { byId, embedded } from "../dom.js";
import "../theme.js";
import { colourOf } from "./measures.js";
import { mountReport } from "./report.js";

/** @type {NodeListOf<HTMLElement>} */
const cards = document.querySelectorAll(".run");
for (const [run, card] of cards.entries()) card.style.borderTopColor = colourOf(run);
/** @type {{ runs: Run[] }} */
const { runs } = embedded();
mountReport(byId("report")).show(runs);
