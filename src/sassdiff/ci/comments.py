"""Keeps one comment on a pull request up to date, through GitHub's REST API."""

import itertools
import json
import urllib.error
import urllib.request
from typing import Any

PAGE_SIZE = 100
_TIMEOUT_SECONDS = 30


class CommentClient:
    def __init__(self, api_url: str, repository: str, token: str) -> None:
        self._api_url = api_url
        self._issues_path = f"/repos/{repository}/issues"
        self._token = token

    def create_or_update_comment(self, pull_request: int, marker: str, text: str) -> None:
        body = {"body": f"{marker}\n{text}"}
        if (comment_id := self._find_comment_id(pull_request, marker)) is None:
            self._send_request("POST", f"{self._issues_path}/{pull_request}/comments", body)
        else:
            self._send_request("PATCH", f"{self._issues_path}/comments/{comment_id}", body)

    def _find_comment_id(self, pull_request: int, marker: str) -> int | None:
        """Return the ID of the token's comment that starts with `marker`. Other users can post the marker too."""
        login = self._fetch_login()
        for page in itertools.count(1):
            comments = self._send_request(
                "GET", f"{self._issues_path}/{pull_request}/comments?per_page={PAGE_SIZE}&page={page}"
            )
            for comment in comments:
                author = comment.get("user") or {}
                is_same_author = author.get("login") == login if login else author.get("type") == "Bot"
                if is_same_author and (comment.get("body") or "").startswith(marker):
                    return int(comment["id"])
            if len(comments) < PAGE_SIZE:
                break
        return None

    def _fetch_login(self) -> str | None:
        """Return the token's login, or None for a workflow or app token, which may not query it."""
        try:
            return str(self._send_request("GET", "/user")["login"])
        except urllib.error.HTTPError:
            return None

    def _send_request(self, method: str, path: str, body: object = None) -> Any:
        headers = {
            "Accept": "application/vnd.github+json",
            "X-GitHub-Api-Version": "2022-11-28",
            "Content-Type": "application/json",
        }
        request = urllib.request.Request(
            self._api_url + path, json.dumps(body).encode() if body else None, headers, method=method
        )
        request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            return json.load(response)
