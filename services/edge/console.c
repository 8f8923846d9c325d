#include "console.h"

#include "base/embed.h"

EMBED(INDEX_HTML, "console/index.html");
EMBED(CONSOLE_CSS, "console/console.css");
EMBED(MAIN_JS, "console/main.js");
EMBED(API_JS, "console/api.js");
EMBED(DOM_JS, "console/dom.js");
EMBED(LISTS_JS, "console/lists.js");
EMBED(SANDBOX_JS, "console/sandbox.js");
EMBED(TERMINAL_JS, "console/terminal.js");
EMBED(FILES_JS, "console/files.js");
EMBED(CHARTS_JS, "console/charts.js");
EMBED(TIMELINE_JS, "console/timeline.js");
EMBED(EGRESS_JS, "console/egress.js");
EMBED(ICON_SVG, "console/icon.svg");
EMBED(XTERM_JS, "xterm/xterm.js");
EMBED(XTERM_CSS, "xterm/xterm.css");
EMBED(FIT_JS, "xterm/addons/fit/xterm-addon-fit.js");

#define HTML "text/html; charset=utf-8"
#define CSS "text/css; charset=utf-8"
#define SCRIPT "text/javascript; charset=utf-8"

/* With Trusted Types and no policy for them, the browser refuses to take any string for markup. */
#define POLICY                                                                                                       \
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; " \
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

static const struct {
    const char *path, *type, *text;
} FILES[] = {
    {"/", HTML, INDEX_HTML},
    {"/console.css", CSS, CONSOLE_CSS},
    {"/main.js", SCRIPT, MAIN_JS},
    {"/api.js", SCRIPT, API_JS},
    {"/dom.js", SCRIPT, DOM_JS},
    {"/lists.js", SCRIPT, LISTS_JS},
    {"/sandbox.js", SCRIPT, SANDBOX_JS},
    {"/terminal.js", SCRIPT, TERMINAL_JS},
    {"/files.js", SCRIPT, FILES_JS},
    {"/charts.js", SCRIPT, CHARTS_JS},
    {"/timeline.js", SCRIPT, TIMELINE_JS},
    {"/egress.js", SCRIPT, EGRESS_JS},
    {"/icon.svg", "image/svg+xml", ICON_SVG},
    {"/xterm.js", SCRIPT, XTERM_JS},
    {"/xterm.css", CSS, XTERM_CSS},
    {"/fit.js", SCRIPT, FIT_JS},
};

void serve_console(struct call *call) {
    size_t index = 0;
    while (index < COUNT(FILES) && !streq(FILES[index].path, call->path_rest))
        index++;
    /* Both / and /console. The address is relative, so that it holds behind a proxy's prefix. */
    if (!*call->path_rest) {
        http_add_header(call->http, "Location", "console/");
        http_respond(TAKE(call->http), 302, HTML, "", 0);
    } else if (index < COUNT(FILES)) {
        http_add_header(call->http, "Content-Security-Policy", POLICY);
        http_add_header(call->http, "Cross-Origin-Opener-Policy", "same-origin");
        http_add_header(call->http, "X-Content-Type-Options", "nosniff");
        http_add_header(call->http, "Referrer-Policy", "no-referrer");
        http_add_header(call->http, "Cache-Control", "no-cache");
        http_respond(TAKE(call->http), 200, FILES[index].type, FILES[index].text, strlen(FILES[index].text));
    } else {
        call_failf(call, ERR_NOT_FOUND, "the console has no such file");
        return;
    }
    call_end(call);
}
