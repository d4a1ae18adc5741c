# From the top of the checkout: docker build -f docs/deploy/Dockerfile -t scanmeter .
FROM golang:1.26-bookworm AS build
ARG SCANMETER_VERSION=devel
COPY . /src
RUN /src/xcaddy.sh --output /caddy

FROM debian:bookworm-slim
RUN useradd --uid 10001 --home-dir /var/lib/scanmeter --no-create-home scanmeter \
    && install -d -o scanmeter -m 0700 /var/lib/scanmeter /run/scanmeter
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /caddy /usr/local/bin/caddy
COPY Caddyfile.example /etc/scanmeter/Caddyfile
USER 10001
VOLUME /var/lib/scanmeter
EXPOSE 8080
ENTRYPOINT ["caddy"]
CMD ["run", "--config", "/etc/scanmeter/Caddyfile"]
