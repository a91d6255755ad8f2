// Reading a search query, and finding its images. There is no rendering here.
//
// A query is a list of filters, all of which an image must pass. A filter is { terms, isNegated },
// and passes if any of its terms matches. A term is { text, nodes, isExact }, with the `name` that
// its text was read as. It matches the images of its nodes (categories or tags) or, if it has none,
// the keys that contain its text.

/** Normalise text for searching: remove case, accents and underscores. */
const fold = text => text.normalize("NFKD").replace(/\p{M}/gu, "").replaceAll("_", " ").toLowerCase();
const foldName = name => fold(name).replace(/[,;&+>›]/g, " $& ").replace(/[\s-]+/g, " ").trim();
/** Write a name as a term that matches exactly that category or tag. */
const quoted = name => `"${name.replaceAll('"', '""')}"`;

const TOKEN = /"(?:[^"]|"")*"?|[,;&+>›]|-(?=["\p{L}])|(?!-\s)[^\s,;&+>›]+/gu;
const MAX_NAME_TOKENS = 8;
const SEPARATORS = new Set(",;&+>›");
const FILLERS = new Set("a an and at but by in near of on the with".split(" "));
const NEGATIONS = new Set("- except no not without".split(" "));
const PLURALS = [
  [/(?<=[^s])s$/, ""], [/(?<=s|x|z|ch|sh|o)es$/, ""], [/ies$/, "y"], [/ves$/, "f"], [/ves$/, "fe"],
  [/men$/, "man"], [/people$/, "person"], [/children$/, "child"], [/\boxen$/, "ox"], [/(?<=\b[ml])ice$/, "ouse"],
  [/geese$/, "goose"], [/feet$/, "foot"], [/teeth$/, "tooth"], [/(?<=...)i$/, "us"], [/ae$/, "a"],
];

/** Return a text and its possible singulars. Most are not real words, and match nothing. */
const wordForms = text => [text, ...PLURALS.filter(([end]) => end.test(text)).map(rule => text.replace(...rule))];

/** Return a function from a phrase to its nodes. Names come before aliases, and singulars last. */
function nameLookup(nodes) {
  const index = namesOf => Map.groupBy(
    nodes.flatMap(node => namesOf(node).map(name => ({ name: foldName(name), node }))),
    entry => entry.name,
  );
  const [byName, byAlias] = [index(node => [node.name, ...node.broader ?? []]), index(node => node.aliases ?? [])];
  const bySingular = index(node => wordForms(foldName(node.name)).slice(1));
  return phrase => {
    const forms = wordForms(foldName(phrase));
    const found = [byName, byAlias, bySingular].flatMap(names => forms.map(form => names.get(form))).find(Boolean);
    return found && { name: found[0].name, nodes: [...new Set(found.map(entry => entry.node))] };
  };
}

/** Read the term that starts at `tokens[0]`, and return it with its `length` in tokens. */
function readTerm(tokens, lookUp) {
  if (tokens[0].startsWith('"')) {
    const text = tokens[0].replace(/^"|"$/g, "").replaceAll('""', '"');
    const named = isSame => report.search.nodes().filter(node => isSame(node.name));
    const nodes = named(name => name === text);
    return { text, nodes: nodes.length ? nodes : named(name => foldName(name) === foldName(text)), isExact: true, length: 1 };
  }
  // The longest name wins, so `dog park` is one tag if there is such a tag.
  const phrase = tokens.slice(0, MAX_NAME_TOKENS);
  for (let length = [...phrase, "-"].indexOf("-"); length > 0; length--) {
    const text = phrase.slice(0, length).join(" ");
    const found = lookUp(text);
    if (found) return extendPath({ text, ...found, length }, tokens.slice(length), lookUp);
  }
  return { text: tokens[0], nodes: [], length: 1 };
}

/** If a term is followed by `>` and a name below it, as in `animal > dog`, return them as one term. */
function extendPath(term, [separator, ...rest], lookUp) {
  const last = /^[>›]$/.test(separator) && rest.length > 0 && readTerm(rest, lookUp);
  const nodes = last ? last.nodes.filter(node => pathTo(node).some(step => term.nodes.includes(step))) : [];
  return nodes.length ? { ...last, nodes, text: `${term.text} > ${last.text}`, length: term.length + 1 + last.length } : term;
}

const literalFilter = (text, nodes = []) => ({ terms: [{ text, nodes, isExact: true }], isNegated: false });

function parseQuery(query) {
  const [tokens, lookUp, filters] = [query.match(TOKEN) ?? [], nameLookup(report.search.nodes()), []];
  let [isNegated, isAlternative] = [false, false];
  for (let at = 0; at < tokens.length;) {
    const term = readTerm(tokens.slice(at), lookUp);
    const word = !term.nodes.length && !term.isExact && tokens.length > 1 && fold(term.text);
    at += term.length;
    if (NEGATIONS.has(word)) isNegated = true;
    else if (word === "or") isAlternative = filters.length > 0;
    else if (term.text && !FILLERS.has(word) && !SEPARATORS.has(word)) {
      if (isAlternative && !isNegated) filters.at(-1).terms.push(term);
      else filters.push({ terms: [term], isNegated });
      isNegated = isAlternative = false;
    }
  }
  // A file's name may look like a negation, as `no parking.jpg` does.
  const mayBeKey = filters.some(filter => filter.isNegated) && filters.some(({ terms }) => !terms[0].nodes.length);
  return mayBeKey && filterImages([literalFilter(query)]).length ? [literalFilter(query)] : filters;
}

/** Write filters as a query that `parseQuery` reads back. */
const formatQuery = filters => filters
  .map(({ terms, isNegated }) => (isNegated ? "not " : "") + terms.map(term => (term.isExact ? quoted(term.text) : term.text)).join(" or "))
  .join(", ");

let foldedKeys;

/** Return the images that pass every filter. With `inKeys`, a name also matches as part of a key. */
function filterImages(filters, inKeys = false) {
  foldedKeys ??= data.keys.map(fold);
  return filters.reduce((images, { terms, isNegated }) => {
    const isNamed = new Uint8Array(data.keys.length);
    for (const node of terms.flatMap(term => term.nodes)) for (const image of imagesOf(node)) isNamed[image] = 1;
    const texts = terms.filter(term => !term.nodes.length || (inKeys && !isNegated && !term.isExact)).map(term => fold(term.text));
    return images.filter(image => isNegated !== (isNamed[image] === 1 || texts.some(text => foldedKeys[image].includes(text))));
  }, everyImage);
}

/** Return the number of insertions, deletions and substitutions that turn `a` into `b`. */
function editDistance(a, b) {
  let row = Array.from({ length: b.length + 1 }, (_, at) => at);
  for (const letter of a) {
    const next = [row[0] + 1];
    for (let at = 0; at < b.length; at++) next.push(Math.min(next[at] + 1, row[at + 1] + 1, row[at] + (letter !== b[at])));
    row = next;
  }
  return row.at(-1);
}

/** Return the nodes whose names are spelled nearly like `text` or contain it, the nearest first. */
function nearNames(text, nodes) {
  const typed = foldName(text);
  const limit = typed.length < 5 ? 1 : 2;
  const distance = name => {
    if (name.includes(typed) || [...name].sort().join() === [...typed].sort().join()) return 1;
    return Math.abs(name.length - typed.length) > limit ? Infinity : editDistance(typed, name);
  };
  return nodes
    .map(node => ({ node, distance: distance(foldName(node.name)) }))
    .filter(near => near.distance <= limit)
    .sort((a, b) => a.distance - b.distance || bySize(a.node, b.node))
    .map(near => near.node);
}
