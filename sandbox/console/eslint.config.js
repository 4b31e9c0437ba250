import js from '@eslint/js'
import { defineConfig } from 'eslint/config'
import globals from 'globals'
import typescript from 'typescript-eslint'

const markup = 'A sandbox is hostile, so no text may become markup.'

export default defineConfig(
  { ignores: ['dist'] },
  js.configs.recommended,
  { files: ['**/*.js'], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
  {
    files: ['src/**/*.{ts,tsx}'],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      '@typescript-eslint/explicit-function-return-type': ['error', { allowExpressions: true }],
      'no-restricted-syntax': [
        'error',
        { selector: 'JSXAttribute[name.name=/innerHTML/i]', message: markup },
        { selector: 'MemberExpression[property.name=/HTML$/]', message: markup },
      ],
    },
  },
)
