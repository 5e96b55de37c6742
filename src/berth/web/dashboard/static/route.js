// The address holds the view and all that was chosen in it, so that a link and the back button keep both.

export function address(parts, query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  return parts.map(encodeURIComponent).join("/") + (search.size ? `?${search}` : "");
}

export const link = (parts, query) => `#${address(parts, query)}`;

export function current() {
  const [path, search] = location.hash.slice(1).split("?");
  const query = Object.fromEntries(new URLSearchParams(search));
  try {
    return { parts: path.split("/").map(decodeURIComponent), query };
  } catch {
    return { parts: [], query };
  }
}
