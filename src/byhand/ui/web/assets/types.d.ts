// The types that all the pages share. A .d.ts file is read only by the type checker, and its names
// are known in every module.

// Building pages: dom.js

type Child = Node | string | number | false | null | undefined | Child[];

/** These events come from the element itself, and never from a child. */
type OwnEvent = "change" | "input" | "scroll";

type Listeners<E> = {
  [Type in keyof HTMLElementEventMap as `on${Type}`]?: (
    event: HTMLElementEventMap[Type] & (Type extends OwnEvent ? { target: E } : unknown),
  ) => unknown;
};

type Attributes<E = Element> = Listeners<E> & {
  [name: string]: string | number | boolean | null | undefined | CallableFunction;
};

// Addresses

/** The names and values in an address. */
type Place = Record<string, string | undefined>;

/** Values to put into an address. Null or undefined takes a name out. */
type Changes = Record<string, string | number | null | undefined>;

/** A row and a column, counted from 0. */
type Cell = [row: number, column: number];

// The pictures' numbers: explain/render/pictures.py

interface NamedToken {
  id: number;
  token: string;
}

/** A token's probability. `right` marks the one that really follows. */
interface Bar extends NamedToken {
  chance: number;
  right?: boolean;
  before?: number; // the edits
}

interface NextTokens {
  token: string;
  bars: Bar[];
}

interface AttentionLayer {
  title: string;
  rows: string[];
  columns: string[];
  heads: string[]; // a byte for each cell, in base 64
}

interface EmbeddedToken extends NamedToken {
  x: number;
  y: number;
  read: boolean;
}

interface EmbeddingMap {
  tokens: EmbeddedToken[];
  kept: number; // the share of the variance that x and y hold
}
