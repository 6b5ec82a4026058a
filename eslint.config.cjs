const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  { ignores: ["target/"] },
  js.configs.recommended,
  { files: ["**/*.js"], languageOptions: { globals: globals.browser } },
  // A test's callbacks run in the page.
  { files: ["**/*.cjs"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
