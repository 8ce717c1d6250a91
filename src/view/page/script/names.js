// Short names that are told apart, such as those of a template's instances.

const LONGEST_DIFFERENCE = 160;

/**
 * How many pieces all the lists start with.
 * @param {string[][]} lists
 */
function sharedStart(lists) {
  const at = lists[0].findIndex((piece, place) => lists.some((list) => list[place] !== piece));
  return at < 0 ? lists[0].length : at;
}

/**
 * Where rows have the same short name, adds the part of each whole name in which they differ.
 * @param {{name: string, short: string, module?: string}[]} rows
 */
export function tellApart(rows) {
  for (const alike of Map.groupBy(rows, ({ short }) => short).values()) {
    if (alike.length < 2) continue;
    const pieces = alike.map(({ name }) => name.split(/\b/));
    const start = sharedStart(pieces);
    const end = sharedStart(pieces.map((own) => own.slice(start).reverse()));
    alike.forEach((row, at) => {
      const own = pieces[at]
        .slice(start, pieces[at].length - end)
        .join("")
        .trim();
      const mark =
        own.length > LONGEST_DIFFERENCE
          ? `${own.slice(0, LONGEST_DIFFERENCE / 2)}…${own.slice(-LONGEST_DIFFERENCE / 2)}`
          : own;
      if (mark || row.module) row.short += ` [${mark || row.module}]`;
    });
  }
}
