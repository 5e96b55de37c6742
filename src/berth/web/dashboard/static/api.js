// Asking the server, with the token of this tab.

const isSendable = (text) => /^[!-~]+$/.test(text);

export const token = {
  get: () => [sessionStorage.getItem("token") ?? ""].find(isSendable),
  forget: () => sessionStorage.removeItem("token"),
  keep(text) {
    if (isSendable(text)) sessionStorage.setItem("token", text);
    return isSendable(text);
  },
};

// Throws an Error with the status of the answer, or with none if there was no answer.
export async function ask(address, seconds = 15) {
  const headers = token.get() ? { Authorization: `Bearer ${token.get()}` } : {};
  let response, body;
  try {
    response = await fetch(`api/v1/${address}`, { headers, signal: AbortSignal.timeout(1000 * seconds) });
    body = await response.json();
  } catch {
    if (!response || response.ok) throw new Error("berth serve, or the hub behind it, does not answer.");
  }
  if (response.ok) return body;
  const detail = body?.detail?.[0]?.msg ? `${body.detail[0].loc.at(-1)}: ${body.detail[0].msg}` : body?.detail;
  throw Object.assign(new Error(detail ?? `The server answered ${response.status}.`), { status: response.status });
}
