"""What has to be known of a provider besides its metadata, and the well-known ones."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Provider:
    """A provider that publishes no metadata, or departs from OpenID Connect: `OAuthProxy(issuer=Provider(...))`.

    Attributes:
        issuer: Its name. Without `authorization_url`, its metadata is read from there.
        scopes: What is asked of it by default. `offline_access` is added where its metadata offers that.
        authorization_url: Where users log in.
        token_url: Where codes and refresh tokens are exchanged.
        userinfo_url: Gives a user's claims for their access token. By default the metadata's; empty for none.
        emails_url: Gives a list of `{email, verified, primary}`, in place of the `email` claim.
        groups_url: Gives a list of `{login}`, in pages, which becomes the `groups` claim.
        subject_claim: The claim that names a user for good.
        verified_claim: The claim that is true if the provider has verified `email`.
        domain_claim: If set, `*@domain` admits only users who have that domain in this claim too.
    """

    issuer: str
    scopes: Sequence[str] = ("openid", "email", "profile")
    authorization_url: str | None = None
    token_url: str | None = None
    userinfo_url: str | None = None
    emails_url: str | None = None
    groups_url: str | None = None
    subject_claim: str = "sub"
    verified_claim: str = "email_verified"
    domain_claim: str | None = None


GITHUB = Provider(
    issuer="https://github.com/login/oauth",
    scopes=("read:user", "user:email", "read:org"),
    authorization_url="https://github.com/login/oauth/authorize",
    token_url="https://github.com/login/oauth/access_token",
    userinfo_url="https://api.github.com/user",
    emails_url="https://api.github.com/user/emails",
    groups_url="https://api.github.com/user/orgs",
    subject_claim="id",  # a login can be given up, and taken by somebody else
)
# A private account can have a verified address at a company, which it keeps after its owner has left.
GOOGLE = Provider(issuer="https://accounts.google.com", domain_claim="hd")
# Its userinfo takes only tokens for Microsoft Graph. Anybody's administrator can set an `email`.
ENTRA = Provider(
    issuer="https://login.microsoftonline.com/{tenant}/v2.0",
    userinfo_url="",
    subject_claim="oid",
    verified_claim="xms_edov",
)
