# For coding agents: `base`, with compilers, Node.js and the usual tools. It installs from base's Debian sources.
FROM base
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      build-essential cmake pkg-config python3-dev nodejs npm \
      file jq openssh-client patch ripgrep unzip \
 && apt-get clean
