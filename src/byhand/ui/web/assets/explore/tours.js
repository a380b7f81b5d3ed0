// A short tour of each reference model, for someone who has never seen a transformer.
// A stop has a place, the selector of what to look at there, and what to say.

/** @param {string} at */
const arithmetic = (at) => ({
  at,
  look: ".inspector",
  title: "Nothing is hidden",
  say: "This is one cell, worked out. It is only multiplying and adding. Every coloured number is a link to where it came from, all the way back to the tokens and the weights.",
});

/** @param {string} say */
const learning = (say) => [
  {
    at: "backward",
    look: ".picture",
    title: "Blame flows backward",
    say: "The loss measures how surprised the model was by the right tokens. Its gradient says, for every number, which way the loss would move if that number grew. It is found from right to left, by the chain rule.",
  },
  { look: ".poke", poke: true, title: "Now teach it", say },
];

const tinyllm = [
  {
    look: ".picture",
    title: "A machine that guesses the next word",
    say: "This is a whole GPT, with 1,328 numbers in it, called weights. The text enters on the left, one token to a row. On the right, each row guesses the token that comes next.",
  },
  {
    at: "decoder.embedding",
    look: ".subject",
    title: "Tokens become numbers",
    say: "Each token is replaced by its row of a table: eight numbers. Orange is positive, and blue is negative. From here on, the model sees only rows like these.",
  },
  {
    at: "decoder.0.attention.head0.weights",
    look: ".subject",
    title: "Attention: tokens look back",
    say: "To finish the sum, “=” must find out what came before it. Each row shares out 100% of its attention among the tokens so far. The zeros are the future, which it may not see.",
  },
  arithmetic("decoder.0.attention.head0.output@5,1"),
  {
    at: "layer-decoder.0",
    look: ".picture",
    title: "A layer: look, then think",
    say: "After attention, a feed-forward network works on each row by itself. Each of the two adds its result to the row. GPT-2 is twelve wider layers of this kind.",
  },
  {
    look: ".next",
    title: "The guess",
    say: "The last row is scored against all 17 tokens, and softmax turns the scores into probabilities. The weights are random as yet, so no token gets much, and any right guess is luck.",
  },
  ...learning(
    "Press “100 steps”. Each step moves every weight a little against its gradient. Watch the loss fall, and the model grow sure of 4. Then type 2 + 3 =, which it was never shown: did it learn to add?",
  ),
];

const dog = [
  {
    look: ".picture",
    title: "A translator small enough for paper",
    say: "This is the transformer of 2017. The encoder, above, reads the English. The decoder, below, writes the German one token at a time. Each token is a row, and flows from left to right.",
  },
  {
    at: "encoder.input",
    look: ".subject",
    title: "Words become numbers",
    say: "Each word is replaced by four numbers from a table, and a wave is added to mark its position. Orange is positive, and blue is negative.",
  },
  {
    at: "encoder.0.attention.head0.weights",
    look: ".subject",
    title: "Attention: words look at each other",
    say: "Each row shares out 100% of its attention among the words of the sentence, and takes a blend of them. That is how “ran” can learn who did the running.",
  },
  arithmetic("encoder.0.attention.head0.scores@2,3"),
  {
    at: "decoder.0.attention.head0.masked",
    look: ".subject",
    title: "The decoder may not peek",
    say: "The decoder is given the right German, shifted by one token, and must guess each next one. The −∞ hides the later tokens from it.",
  },
  {
    at: "layer-decoder.0",
    look: ".sublayer.cross_attention",
    title: "Where the two languages meet",
    say: "In cross-attention the German rows look at the encoder's English rows. After each sublayer, Add & Norm adds its result to its input, and brings the row to a standard size.",
  },
  {
    look: ".next",
    title: "The guess",
    say: "Each row ends as a probability for every German token. These weights have never been trained, so most guesses are wrong. The loss says by how much.",
  },
  ...learning(
    "Press “100 steps”. Each step moves every weight a little against its gradient. Watch the loss fall, and keep going until the crosses have turned into ticks.",
  ),
];

/** @type {Map<string, TourStop[]>} */
export const TOURS = new Map(Object.entries({ tinyllm, dog, "dog-1layer": dog }));
