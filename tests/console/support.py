"""Moving about the console as a person would."""

CHAT = "agents/shop/s/chat"


async def visit(page, api, route=CHAT):
    await page.goto(f"{api.http.base_url}/console#/{route}")


async def send(page, text):
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")


async def press(page, *keys):
    for key in keys:
        await page.keyboard.press(key)


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


def replies(page):
    return page.locator(".reply > .text")


def call_of(page, tool):
    return page.get_by_role("group", name=f"Call of {tool}")


def last_result(api):
    """What the model was last told by a tool."""
    messages = api.script.requests[-1].messages
    return [each["content"] for each in messages if each["role"] == "tool"][-1]
