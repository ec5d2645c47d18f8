import js from "@eslint/js";
import globals from "globals";

// Function names and labels come from users, and must never be parsed as HTML.
const htmlSinks = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"];

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-new-func": "error",
      "no-shadow": "error",
      "no-var": "error",
      "prefer-const": ["error", { destructuring: "all" }],
      "no-restricted-properties": ["error", ...htmlSinks.map((property) => ({ property, message: "Build elements with h() from dom.js." }))],
    },
  },
];
