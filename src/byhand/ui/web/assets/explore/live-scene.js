// A scene whose numbers are fetched from the studio as they are needed.
import { Block, Scene } from "./scene.js";

/** @extends {Scene<LiveData>} */
export class LiveScene extends Scene {
  // `request` names the scene in every call of post(path, values).
  /** @param {LiveData} data @param {SceneRequest} request @param {Post} post */
  constructor(data, request, post) {
    super(data);
    this.request = request;
    /** @type {Map<string, Promise<unknown>>} */
    this.answers = new Map();
    this.post = post;
  }

  // Each answer is kept, unless it is a refusal.
  /** @template {keyof Replies} Path @param {Path} path @param {object} values */
  ask(path, values = {}) {
    const key = JSON.stringify([path, values]);
    if (this.answers.size > 500) this.answers.clear();
    if (!this.answers.has(key)) {
      const answer = this.post(path, { scene: this.request, ...values });
      answer.catch(() => this.answers.delete(key));
      this.answers.set(key, answer);
    }
    return /** @type {Promise<Replies[Path]>} */ (this.answers.get(key));
  }

  /** @param {Step[]} steps @param {number} side @returns {Promise<StepSummary[]>} */
  async summaries(steps, side) {
    const { found, labels } = await this.ask("explore/steps", {
      names: steps.map(({ name }) => name),
      side,
    });
    this.learnLabels(labels);
    return found.map((each) => ({ ...each, block: Block.unpacked(each) }));
  }

  /** @param {Step} step @param {number[]} rows @param {number[]} columns */
  async block({ name }, rows, columns) {
    const { found, labels } = await this.ask("explore/block", { name, rows, columns });
    this.learnLabels(labels);
    return Block.unpacked(found);
  }

  /**
   * @param {Step} step @param {number} row @param {number} column @param {number} [terms]
   * @returns {Promise<WorkedCell>}
   */
  async cell({ name }, row, column, terms) {
    const { found, labels } = await this.ask("explore/cell", { name, row, column, terms });
    this.learnLabels(labels);
    const { values, before } = Block.unpacked(found);
    return {
      value: values[0],
      before: before?.[0],
      formula: found.formulas[0]?.formula,
      index: [0, 0],
      chain: found.chain,
      hasAllTerms: true,
    };
  }

  /** @param {Step} step @param {AxisName} axis @param {string} token */
  find = ({ name }, axis, token) => this.ask("explore/find", { name, axis, token });
  /** @param {number} position */
  lens = (position) => this.ask("explore/lens", { position });
  /** @param {number} position @param {number} token */
  tally = (position, token) => this.ask("explore/votes", { position, token });
  tables = () => this.ask("explore/tables");
}
