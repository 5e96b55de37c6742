"""Tokens as they will be some days from now. A test cannot move its API server's clock, but has its key."""

import jwt

DAY = 86_400


async def token_in(store):
    return (await (await store.read()).connection().credentials.fetch()).token


async def age_token(store, issuer, days):
    """Gives the token that the store then holds."""
    saved, token = await store.read(), await token_in(store)
    claims = jwt.decode(token, options={"verify_signature": False})
    claims |= {name: claims[name] - days * DAY for name in ("iat", "nbf", "exp")}
    key = (issuer.directory / "service-accounts.key").read_bytes()
    aged = jwt.encode(claims, key, "ES256", jwt.get_unverified_header(token))
    await store.replace(saved, saved.content.replace(token.encode(), aged.encode()))
    return aged
