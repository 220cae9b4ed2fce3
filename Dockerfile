# One image runs any service: `sparelane serve NAME`.
FROM python:3.11-slim-bookworm AS base
RUN useradd --uid 10001 --no-create-home sparelane
ENV PATH=/opt/sparelane/bin:$PATH PYTHONUNBUFFERED=1
ENTRYPOINT ["sparelane"]

FROM base AS libraries
RUN pip install --no-cache-dir uv && uv venv /opt/sparelane
ENV VIRTUAL_ENV=/opt/sparelane UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /app
COPY pyproject.toml requirements.lock ./
# The lock file also pins the tools of development. As constraints, it installs none of them.
RUN uv pip install --requirements pyproject.toml --constraints requirements.lock

# For Tilt, which copies changed files into /app.
FROM libraries AS development
RUN uv pip install watchfiles
COPY . .
RUN uv pip install --no-deps --editable . && chown -R sparelane /app
USER 10001

FROM libraries AS build
COPY . .
RUN uv pip install --no-deps .

FROM base AS production
COPY --from=build /opt/sparelane /opt/sparelane
USER 10001
