const MIB = 2 ** 20;
const GIB = 2 ** 30;

export const computePercent = (amount, total) => (total ? (100 * amount) / total : 0);

export const formatNumber = (value) => value.toLocaleString("en");
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatPercent = (amount, total) => `${Math.round(computePercent(amount, total))}%`;
export const formatCores = (cores) => `${+cores.toFixed(2)}`;
export const formatBytes = (bytes) =>
  Math.abs(bytes) < GIB ? `${Math.round(bytes / MIB)}Mi` : `${+(bytes / GIB).toFixed(1)}Gi`;
export const formatScore = (score) => (Math.abs(score) >= 100 ? formatNumber(Math.round(score)) : score.toFixed(3));

export function formatDuration(seconds) {
  const rounded = Math.max(Math.round(seconds), 0);
  if (rounded < 100) return `${rounded}s`;
  return rounded < 6000 ? `${Math.round(rounded / 60)}m` : `${Math.round(rounded / 3600)}h`;
}

export function formatDomainCounts(group) {
  const domainCounts = Object.entries(group.spans).filter(([, count]) => count);
  return domainCounts.map(([level, count]) => `${level} ×${formatNumber(count)}`).join(" · ");
}
