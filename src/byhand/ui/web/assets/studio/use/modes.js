// What differs among the kinds of model. `request(text, settings, earlier turns)` is for the route.
const SAMPLING = [
  "temperature",
  "top_k",
  "top_p",
  "min_p",
  "repetition_penalty",
  "max_tokens",
  "seed",
];
/** @param {Turn} turn */
const replyOf = ({ items }) =>
  items.map((item) => ("choice" in item ? item.choice.text : "")).join("");

/** @type {Record<ModelKind, Mode>} */
export const MODES = {
  text: {
    name: "text",
    title: (name) => `Write with ${name}`,
    lead: "It continues your text one token at a time. Each is drawn at random, by the model's probabilities.",
    placeholder: "Begin a text, or leave this empty",
    verb: "Generate",
    suggestions: ["Once upon a time", "The secret of good bread is", "The capital of France is"],
    settings: SAMPLING,
    route: "use/write",
    request: (prompt, settings) => ({ prompt, ...settings }),
  },
  chat: {
    name: "chat",
    title: (name) => `Chat with ${name}`,
    lead: "A reply is a text like any other: it is drawn one token at a time, by the model's probabilities.",
    placeholder: "Write a message",
    verb: "Send",
    suggestions: ["Why is the sky blue?", "Write a short poem about rain."],
    settings: [...SAMPLING, "system"],
    route: "use/write",
    request(text, { system, ...settings }, earlier) {
      const said = earlier.flatMap((turn) => [
        { role: "user", content: turn.text },
        { role: "assistant", content: replyOf(turn) },
      ]);
      return {
        messages: [
          ...(system ? [{ role: "system", content: system }] : []),
          ...said,
          { role: "user", content: text },
        ],
        ...settings,
      };
    },
  },
  translator: {
    name: "translator",
    title: (name) => `Translate with ${name}`,
    lead: "It keeps several translations going, one token at a time, and gives the best: beam search.",
    placeholder: "A sentence to translate",
    verb: "Translate",
    suggestions: [],
    settings: ["beam", "length_penalty"],
    route: "use/translate",
    request: (text, settings) => ({ text, ...settings }),
  },
  classifier: {
    name: "classifier",
    title: (name) => `Classify with ${name}`,
    lead: "Each label is a token. The model reads your text, and the softmax is taken over those tokens alone.",
    placeholder: "A text to label",
    verb: "Classify",
    suggestions: [],
    settings: [],
    route: "use/classify",
    request: (text) => ({ text }),
  },
  task: {
    name: "task",
    title: (name) => `Ask ${name}`,
    lead: "It writes its answer one token at a time, and always takes the most probable.",
    placeholder: "A prompt like those that it was trained on",
    verb: "Answer",
    suggestions: [],
    settings: [],
    route: "use/answer",
    request: (text) => ({ text }),
  },
};
