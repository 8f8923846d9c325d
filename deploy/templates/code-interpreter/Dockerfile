# For E2B's code interpreter SDKs. Python's kernel is running when a sandbox is created; the others start at first use.
ARG BASE=base
FROM $BASE
RUN set -- python3-ipykernel python3-jupyter-client python3-matplotlib python3-numpy python3-pandas nodejs node-acorn \
 && { dpkg --status "$@" >/dev/null 2>&1 || { apt-get update \
      && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "$@" && apt-get clean; }; } \
 && { id user || useradd --create-home --shell /bin/bash user; }
COPY *.py *.js /usr/local/lib/code-interpreter/
USER user
CMD ["python3", "/usr/local/lib/code-interpreter/server.py"]
