name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  check:
    uses: ./.github/workflows/ci.yaml

  release:
    needs: check
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Build
        run: |
          export IMAGE="ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME"
          echo "IMAGE=$IMAGE" >> "$GITHUB_ENV"
          make release
          if [ ! -d "dist/infrastructure-proxmox/$GITHUB_REF_NAME" ]; then
            echo "The tag $GITHUB_REF_NAME is not the version in Cargo.toml" >&2
            exit 1
          fi
      - name: Push the image
        run: |
          skopeo login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$GH_TOKEN"
          skopeo copy "oci-archive:dist/capve-$GITHUB_REF_NAME.oci.tar" "docker://$IMAGE"
      - name: Draft the release
        run: >-
          gh release create "$GITHUB_REF_NAME" --draft --generate-notes
          "dist/infrastructure-proxmox/$GITHUB_REF_NAME"/*.yaml dist/*.oci.tar dist/*.tar.gz
