from playwright.async_api import expect

from rayagent.serve import local
from tests.console.support import CHAT, button, replies, send, visit
from tests.serve.support import refusal, serving


async def test_the_page_asks_for_the_key_and_keeps_it_out_of_addresses(page, tmp_path, monkeypatch):
    monkeypatch.setenv("RAYAGENT_API_KEY", "sesame")
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    async with serving(tmp_path) as api:
        await visit(page, api)
        await page.get_by_label("API key").fill("barley")
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("alert")).to_have_text("The server did not accept that key.")
        await page.get_by_label("API key").fill("sesame")
        await page.keyboard.press("Enter")
        await send(page, "Hi")
        await expect(replies(page)).to_have_text(["Hello there."])
        await button(page, "Forget key").click()
        await expect(page.get_by_label("API key")).to_be_focused()
    assert not [each for each in [*addresses, page.url] if "sesame" in each]
    assert all(each.startswith(str(api.http.base_url)) for each in addresses)


async def test_only_the_files_are_open_to_all(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYAGENT_API_KEY", "sesame")
    async with serving(tmp_path) as api:
        # As when a link to the console is followed from another site.
        page = await api.http.get("/console", headers={"sec-fetch-site": "cross-site"})
        assert page.headers["content-type"].startswith("text/html")
        assert "default-src 'none'" in page.headers["content-security-policy"]
        again = await api.http.get("/console", headers={"if-none-match": page.headers["etag"]})
        assert again.status_code == 304
        for path in (
            "/console/missing.js",
            "/console/%2E%2E/files.py",
            "/console/%2E%2E/v1/agents",
        ):
            assert refusal(await api.http.get(path)) == (404, "not_found")
        assert refusal(await api.http.get("/consoles")) == (401, "unauthenticated")


async def test_it_works_under_a_route_prefix(page, tmp_path, monkeypatch):
    create_api = local.create_api

    def under_prefix(*arguments):
        """Serve leaves the prefix in the path, and names it as the root path."""
        api = create_api(*arguments)

        async def application(scope, receive, send):
            await api(scope | {"root_path": "/team/agents"}, receive, send)

        return application

    monkeypatch.setattr(local, "create_api", under_prefix)
    monkeypatch.setenv("RAYAGENT_API_KEY", "sesame")
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    async with serving(tmp_path) as api:
        root = f"{api.http.base_url}/team/agents/"
        await page.goto(f"{root}console/#/{CHAT}")
        await page.get_by_label("API key").fill("sesame")
        await page.keyboard.press("Enter")
        await send(page, "Hi")
        await expect(replies(page)).to_have_text(["Hello there."])
    assert all(each.startswith(root) for each in addresses)
