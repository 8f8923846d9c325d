/* A registry's WWW-Authenticate header. Pure. */
#pragma once

/* The value of one of its parameters, for the caller to free; "" if it has none. */
char *challenge_parameter(const char *header, const char *name);
