# Every Berth service, with the PostgreSQL and NATS that compose.yaml runs. The context is the checkout.
ARG BUILD_IMAGE=debian:13-slim
ARG BASE_IMAGE=debian:13-slim

FROM ${BUILD_IMAGE} AS build
# A package from deploy/package, made on the base image's release, as build/package/NAME.deb. Empty builds one.
ARG PACKAGE=
ARG BERTH_MIRROR=
COPY . /src
WORKDIR /src
RUN package=${PACKAGE:-$(deploy/package)} && cp "$package" /berth.deb

FROM ${BASE_IMAGE}
COPY --from=build /berth.deb /tmp/
RUN mkdir -p /etc/postgresql-common/createcluster.d && \
    echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.d/berth.conf && \
    apt-get update && \
    DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends /tmp/berth.deb curl && \
    rm -rf /tmp/berth.deb /var/lib/apt/lists/* && \
    useradd --uid 7708 --no-create-home berth-postgres && \
    install -d -m 700 -o 7708 /var/lib/berth-data/postgres && \
    install -d -m 700 -o 7705 /var/lib/berth-data/nats
ENV PATH=$PATH:/usr/lib/berth
CMD ["berth", "--help"]
